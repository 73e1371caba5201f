// A stand-in for a Learning Agents game, for Linux and Windows. It shares no code with gym_exec, and is not the engine.
//
//   c++ -O2 -std=c++17 game.cpp -o game
//   ./game <the options that `gym-exec unreal train` prints>     join an external trainer
//   ./game --python=PYTHON --script=train.py --module-path=DIR --module=NAME --intermediate=DIR
//                                                                launch one; without --python, print its arguments
//   ./game --evaluate=FILE.bin                                   run a snapshot on the numbers on standard input
//
// The game:  --task=reach|recall|composite|sensors  --dialect=5.6|5.5|5.8  --hidden=32  --memory=8  --seed=0
//            --max-steps=1000  --max-episodes=1000  --units=1 (an observation x is sent as units * (x + 3), if not 1)
//            --settings='"Key": value, ...'  -LearningAgentsTimeout=10  --reward-log-probability
// For 5.8:   --cell=LearningAgentsGRU|StandardGRU|NoMemoryCell  --normalization=Manual|AutoShared|...
//            --top='"Device": "GPU"' (what 5.8 keeps outside the PPO settings)
// Its quirks: --sleep-us=1000 (its timeout counts sleeps)  --exact-sizes  --stale-rows  --utf16  --torn-config
//            --one-complete (the first complete signal is enough, as in 5.5)
//            --train-again (once training is complete, it asks for a trainer again, as RunTraining does)
// Faults:    --fault=kill|freeze|stop with --at=config|greeting|playing|batch|loading|complete and --batch=N
//            --on-cue (the fault waits for standard input; with no --fault, the game then goes on)
//            --fail-save=ID  --fail-load=ID  --late-ms=0 (before it says so)  --wrong-id  --bad-count=N
//            --end-trainer (when it stops, as the engine does)
//
// It exits with 0 when training is complete or stopped, and with 99 after a failure. The engine gives 0 for both.
#include <filesystem>

#include "buffer.h"

enum Slot { EPISODE_NUM, STEP_NUM, EXPERIENCE, CONFIG, NETWORK, COMPLETE, STOP, PING, NETWORK_ID, BUFFER_ID, SLOTS };
enum class Result { success, completed, failed };

static std::vector<Text> arguments;

static Text option(const Text& name, const Text& otherwise = "") {
    for (const Text& word : arguments) {
        if (word == name) return "1";
        if (word.rfind(name + "=", 0) == 0) return word.substr(name.size() + 1);
    }
    return otherwise;
}
static int number(const Text& name, int otherwise = 0) { return std::stoi(option(name, std::to_string(otherwise))); }

static void write_file(const Text& path, const Text& json) {
    FILE* file = std::fopen(path.c_str(), "wb");
    if (!file) fail("Cannot write " + path);
    bool is_wide = number("--utf16");
    if (is_wide) std::fputs("\xFF\xFE", file);
    for (char c : json) {
        std::fputc(c, file);
        if (is_wide) std::fputc(0, file);
    }
    std::fclose(file);
}

class Game {
    const bool is_55 = option("--dialect") == "5.5", is_58 = option("--dialect") == "5.8";
    const float timeout = std::stof(option("-LearningAgentsTimeout", "10"));
    Agent agent{option("--task", "reach"), uint32_t(number("--hidden", 32)), uint32_t(number("--memory", 8)),
                uint32_t(number("--seed")), option("--cell"), is_58 ? option("--normalization", "Manual") : ""};
    Buffer buffer{agent, size_t(number("--max-episodes", 1000)), size_t(number("--max-steps", 1000)), !is_55};
    Segment controls;
    volatile int32_t* slots = nullptr;
    Text config_path = option("-LearningAgentsConfigPath");
    Trainer trainer;
    int batch = 0;

  public:
    void run() {
        agent.mask_chance = !is_55 && option("--task") == "composite" ? 0.3f : 0;
        agent.rewards_log_probability = number("--reward-log-probability");
        agent.units = number("--units", 1);
        bool is_external = number("-LearningAgentsUseExternalTrainingProcess");
        if (is_external) controls.open(option("-LearningAgentsControlsGuid"), 4 * SLOTS);
        else controls.create(4 * SLOTS, true);
        slots = (volatile int32_t*)controls.data;
        for (int slot = 0; slot < SLOTS; slot++) slots[slot] = slot < NETWORK_ID ? 0 : -1;
        if (!is_external) launch_trainer();
        greet();
        do {
            batch++;
            play();
        } while (take_networks());
        std::printf("complete after %d batches, score %.4f\n", batch, agent.score());
        if (number("--train-again")) {
            for (Segment& segment : buffer.segments) segment.release();
            batch = 0, greet();
        }
        leave(0);
    }

  private:
    void greet() {
        buffer.create(!number("--exact-sizes"), number("--stale-rows"));
        publish_config();
        fault_point("config");
        for (int id = 0; id < 4; id++) hand_over(id);
    }
    [[noreturn]] void leave(int status) {
        for (Segment& segment : buffer.segments) segment.release();
        if (number("--end-trainer")) trainer.end();
        while (trainer.was_launched() && !trainer.has_exited()) trainer.drain(), sleep_us(1000);
        trainer.drain();
        controls.release();
        std::exit(status);
    }
    [[noreturn]] void give_up(const char* reason) {
        std::printf("failed: %s\n", reason);
        if (batch) slots[STOP] = 1;
        leave(99);
    }
    void fault_point(const char* place) {
        if (option("--at") != place || batch < number("--batch")) return;
        if (number("--on-cue")) std::getchar();
        if (option("--fault") == "stop") slots[STOP] = 1, leave(0);
        if (option("--fault") == "kill") die();
        if (option("--fault") == "freeze") freeze();
    }

    // The engine's wait: it reads no clock, and tests the timeout before the ping.
    Result wait_for(Slot slot, bool level, bool heeds_complete = false) {
        int nap_us = number("--sleep-us", 1000);
        for (float waited = 0; (slots[slot] != 0) != level;) {
            if (heeds_complete && slots[COMPLETE]) {
                fault_point("complete");
                slots[COMPLETE] = 0;
                return Result::completed;
            }
            trainer.drain();
            if (trainer.has_exited()) give_up("the trainer exited");
            sleep_us(nap_us);
            if ((waited += 0.001f) > timeout) return std::puts("timed out"), Result::failed;
            if (slots[PING]) slots[PING] = 0, waited = 0;
        }
        return Result::success;
    }

    void launch_trainer() {
        Text root = option("--intermediate", ".") + (is_58 ? "/LearningCore" : "/LearningAgents");
        Text task = root + "/Training0", configs = (is_55 ? root : task) + "/Configs";
        Text path = option("--module-path", "."), name = option("--module", "-");
        std::filesystem::create_directories(configs);
        config_path = is_55 ? configs + "/Training_" + name + "_SharedMemory_2025-01-01_00-00-00.json" : configs;
        Text python = option("--python"), script = option("--script", "train.py");
        std::vector<Text> words{script, "Training", "-p", path, "-m", name, "", "SharedMemory", task, "-g", controls.name};
        if (is_55) words = {script, path, name, "SharedMemory", controls.name, "1", config_path};
        if (is_58) words.insert(words.begin() + 7, {"--nne-cpu-path", root});
        if (python.empty()) {
            for (Text& word : words) word = quote(word);
            std::puts(list(words).c_str());
        } else {
            words.insert(words.begin(), python);
            trainer.launch(words);
        }
    }

    void publish_config() {
        Text settings = joined({entry("TrainerMethod", quote("PPO")), entry("TimeStamp", quote("2025-01-01_00-00-00")),
                                entry("PPOSettings", object({option("--settings")}))});
        if (is_58) settings = joined({settings, option("--top", entry("Device", quote("GPU")))});
        Text data_path = is_55 ? config_path : config_path + "/data-config.json";
        Text data = object({buffer.data_entries()});
        if (!is_55) {
            write_file(config_path + "/trainer-config.json", object({settings}));
            write_file(config_path + "/shared-memory-" + controls.name + ".json", object({buffer.name_entries()}));
        } else {
            Text names = entry("SharedMemory", object({entry("ProcessNum", 1), buffer.name_entries()}));
            data = object({settings, buffer.data_entries(), names});
        }
        if (number("--torn-config")) {  // As if another game were rewriting it.
            write_file(data_path, data.substr(0, data.size() / 2));
            slots[CONFIG] = 1;
            sleep_us(200000);
        }
        write_file(data_path, data);
        slots[CONFIG] = 1;
    }

    void hand_over(int id) {
        if (wait_for(NETWORK, true) != Result::success) give_up("no network was asked for");
        if (id == 2) fault_point("greeting");
        const Bytes& bytes = agent.networks[id].bytes;
        if (id != number("--fail-save", -1)) std::memcpy(buffer.segments[id].data, bytes.data(), bytes.size());
        slots[NETWORK_ID] = number("--wrong-id") ? 3 - id : id;
        __sync_synchronize();
        slots[NETWORK] = 0;
    }

    void play() {
        fault_point("playing");
        if (wait_for(EXPERIENCE, false) != Result::success) give_up("the last batch was not taken");
        for (buffer.episodes = buffer.steps = 0; !buffer.is_full();) buffer.add(agent.play(1));
        slots[EPISODE_NUM] = buffer.episodes, slots[STEP_NUM] = number("--bad-count", buffer.steps);
        slots[BUFFER_ID] = 0;
        __sync_synchronize();
        slots[EXPERIENCE] = 1;
        fault_point("batch");
    }

    bool take_networks() {  // False once training is complete.
        int completes = 0, timeouts = 0;
        for (int id = 0; id < 4; id++) {
            Result result = wait_for(NETWORK, true, true);
            completes += result == Result::completed, timeouts += result == Result::failed;
            if (completes && (is_55 || number("--one-complete"))) break;
            if (timeouts && !completes) break;
            if (result == Result::success) load(id);
        }
        if (timeouts) give_up("no network came");
        return !completes;
    }

    void load(int id) {
        if (slots[NETWORK_ID] != id) std::puts("assertion failed: wrong network id"), std::abort();
        if (id == 2) fault_point("loading");
        Network& network = agent.networks[id];
        uint32_t hash = network.hash();
        const uint8_t* data = buffer.segments[id].data;
        bool is_loaded = network.load(Bytes(data, data + network.bytes.size())) && network.hash() == hash;
        slots[NETWORK_ID] = -1;
        slots[NETWORK] = 0;  // Whether or not it worked.
        if (is_loaded && (id != number("--fail-load", -1) || batch < number("--batch"))) return;
        sleep_us(1000 * number("--late-ms"));
        give_up("a network did not load");
    }
};

static void evaluate(const Text& path) {
    FILE* file = std::fopen(path.c_str(), "rb");
    Bytes bytes;
    for (int c; file && (c = std::fgetc(file)) != EOF;) bytes.push_back(c);
    Network network;
    if (!network.load(bytes)) fail(path + " is not a snapshot.");
    Floats input;
    for (float value; std::scanf("%f", &value) == 1;) {
        input.push_back(value);
        if (input.size() < network.inputs()) continue;
        for (float output : network(input)) std::printf("%.9g ", output);
        std::puts("");
        input.clear();
    }
}

int main(int count, char** words) {
    arguments.assign(words + 1, words + count);
    if (!option("--evaluate").empty()) return evaluate(option("--evaluate")), 0;
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    Game().run();
}
