// What differs between Linux and Windows: shared memory, sleeping, faults, and the trainer's process.
#pragma once
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#ifdef _WIN32
#include <windows.h>

inline uint8_t* map_memory(const std::string& name, size_t bytes, bool creates) {
    HANDLE mapping = creates ? CreateFileMappingA(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE, 0, bytes, name.c_str())
                             : OpenFileMappingA(FILE_MAP_ALL_ACCESS, FALSE, name.c_str());
    return mapping ? (uint8_t*)MapViewOfFile(mapping, FILE_MAP_ALL_ACCESS, 0, 0, bytes) : nullptr;
}
inline bool remove_memory(const std::string&) { return true; }  // It goes with its last user.
inline void sleep_us(int us) { Sleep((us + 999) / 1000); }
inline void die() { TerminateProcess(GetCurrentProcess(), 9); }
inline void freeze() { Sleep(INFINITE); }

// As in the engine, one pipe takes the trainer's output and errors, and is its input too.
class Trainer {
    HANDLE process = nullptr, tree = nullptr, output = nullptr;

  public:
    void launch(const std::vector<std::string>& words) {
        std::string line;
        for (const std::string& word : words) line += '"' + word + "\" ";
        SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
        STARTUPINFOA start{};
        start.cb = sizeof start, start.dwFlags = STARTF_USESTDHANDLES;
        CreatePipe(&output, &start.hStdOutput, &inherited, 1 << 16);
        start.hStdInput = output, start.hStdError = start.hStdOutput;
        PROCESS_INFORMATION made{};
        CreateProcessA(nullptr, line.data(), nullptr, nullptr, TRUE, CREATE_SUSPENDED, nullptr, nullptr, &start, &made);
        process = made.hProcess, tree = CreateJobObjectA(nullptr, nullptr);
        AssignProcessToJobObject(tree, process);
        ResumeThread(made.hThread);
    }
    bool was_launched() const { return output; }
    bool has_exited() { return output && WaitForSingleObject(process, 0) != WAIT_TIMEOUT; }
    void end() { TerminateJobObject(tree, 1); }
    void drain() {
        char text[4096];
        for (DWORD n = 0; output && PeekNamedPipe(output, nullptr, 0, nullptr, &n, nullptr) && n;)
            if (ReadFile(output, text, sizeof text, &n, nullptr)) std::fwrite(text, 1, n, stdout);
    }
};

#else
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

inline uint8_t* map_memory(const std::string& name, size_t bytes, bool creates) {
    int file = shm_open(("/" + name).c_str(), O_RDWR | (creates ? O_CREAT | O_EXCL : 0), 0666);
    if (file < 0 || (creates && ftruncate(file, bytes))) return nullptr;
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return (uint8_t*)data;
}
inline bool remove_memory(const std::string& name) { return !shm_unlink(("/" + name).c_str()); }
inline void sleep_us(int us) { usleep(us); }
inline void die() { raise(SIGKILL); }
inline void freeze() { raise(SIGSTOP); }

// As in the engine, one pipe takes the trainer's output and errors, and is its input too.
class Trainer {
    pid_t pid = 0;
    int ends[2] = {-1, -1};

  public:
    void launch(std::vector<std::string> words) {
        std::vector<char*> argv;
        for (std::string& word : words) argv.push_back(word.data());
        argv.push_back(nullptr);
        if (pipe2(ends, O_CLOEXEC) || (pid = fork())) return;
        dup2(ends[0], 0), dup2(ends[1], 1), dup2(ends[1], 2);
        execv(argv[0], argv.data());
        _exit(127);
    }
    bool was_launched() const { return ends[0] >= 0; }
    bool has_exited() {
        if (pid && waitpid(pid, nullptr, WNOHANG) == pid) pid = 0;
        return was_launched() && !pid;
    }
    void end() {  // The script alone, and none of its children.
        if (pid) kill(pid, SIGTERM);
    }
    void drain() {
        char text[4096];
        for (pollfd waiting{ends[0], POLLIN, 0}; was_launched() && poll(&waiting, 1, 0) > 0;)
            if (ssize_t n = read(ends[0], text, sizeof text); n > 0) std::fwrite(text, 1, n, stdout);
    }
};
#endif
