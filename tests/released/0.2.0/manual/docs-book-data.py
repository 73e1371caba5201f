import gym_exec

table = gym_exec.read_book("synthetic")  # or a file, a folder, a glob, a store or a DataFrame
print(table.iloc[:3, :8])
