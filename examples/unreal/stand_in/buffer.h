// The game's shared memory, and the JSON that describes it.
#pragma once
#include "platform.h"
#include "tasks.h"

[[noreturn]] inline void fail(const Text& message) {
    std::fprintf(stderr, "%s\n", message.c_str());
    std::exit(1);
}

struct Segment {
    Text name = "{00000000-0000-0000-0000-000000000000}";
    uint8_t* data = nullptr;
    bool is_ours = false;

    void create(size_t bytes, bool rounds_to_pages) {
        if (!bytes) return;
        std::random_device entropy;
        char guid[39];
        std::snprintf(guid, sizeof guid, "{%08X-%04X-%04X-%04X-%04X%08X}", entropy(), entropy() & 0xFFFF,
                      entropy() & 0xFFFF, entropy() & 0xFFFF, entropy() & 0xFFFF, entropy());
        size_t page = rounds_to_pages ? 4096 : 1;
        is_ours = true;
        open(guid, (bytes + page - 1) / page * page);
    }
    void open(const Text& guid, size_t bytes) {
        name = guid;
        if (!(data = map_memory(name, bytes, is_ours))) fail("Cannot open the shared memory " + name);
    }
    void release() {
        if (is_ours && !remove_memory(name)) std::printf("someone else unlinked %s\n", name.c_str());
        is_ours = false;
    }
    void write(size_t row, size_t width, size_t rows, const Floats& values) const {
        if (data) std::memcpy(data + 4 * row * width, values.data(), 4 * rows * width);
    }
};

struct Buffer {
    enum { STARTS = 4, LENGTHS, MODES, FINAL_OBSERVATIONS, FINAL_MEMORIES, OBSERVATIONS, ACTIONS, MODIFIERS, MEMORIES,
           REWARDS, COUNT };  // The networks come first.
    const Agent& agent;
    size_t max_episodes, max_steps;
    bool has_modifiers;
    Segment segments[COUNT] = {};
    size_t episodes = 0, steps = 0;

    void create(bool rounds_to_pages, bool has_stale_rows) {
        size_t E = max_episodes, N = max_steps, O = agent.observation.width(), M = agent.memory;
        size_t bytes[COUNT] = {0, 0, 0, 0, 4 * E, 4 * E, E, 4 * E * O, 4 * E * M, 4 * N * O,
                               4 * N * agent.action.width(), 4 * N * agent.action.modifier() * has_modifiers,
                               4 * N * M, 4 * N};
        for (int i = 0; i < COUNT; i++) {
            segments[i].create(i < STARTS ? agent.networks[i].bytes.size() : bytes[i], rounds_to_pages);
            if (has_stale_rows && bytes[i]) std::memset(segments[i].data, 0xFF, bytes[i]);  // NaN, or -1.
        }
    }
    bool is_full() const { return episodes == max_episodes || steps == max_steps; }

    // As in the engine, an episode that only partly fits keeps the final state of its true ending.
    void add(const Episode& episode) {
        size_t length = std::min(episode.rewards.size(), max_steps - steps), O = agent.observation.width();
        ((int32_t*)segments[STARTS].data)[episodes] = steps;
        ((int32_t*)segments[LENGTHS].data)[episodes] = length;
        segments[MODES].data[episodes] = episode.terminated && length == episode.rewards.size() ? 2 : 1;
        segments[FINAL_OBSERVATIONS].write(episodes, O, 1, episode.final_observation);
        segments[FINAL_MEMORIES].write(episodes, agent.memory, 1, episode.final_memory);
        segments[OBSERVATIONS].write(steps, O, length, episode.observations);
        segments[ACTIONS].write(steps, agent.action.width(), length, episode.actions);
        segments[MODIFIERS].write(steps, agent.action.modifier(), length, episode.modifiers);
        segments[MEMORIES].write(steps, agent.memory, length, episode.memories);
        segments[REWARDS].write(steps, 1, length, episode.rewards);
        episodes++, steps += length;
    }

    Text data_entries() const {
        auto stream = [](const Text& name, size_t width, bool has_schema) {
            Text rest = entry("VectorDimensionNum", width) + (has_schema ? ", \"SchemaId\": 0" : "");
            return entry(name, list({object({entry("Id", "0"), entry("Name", quote(name)), rest})}));
        };
        auto schema = [&](const Text& name, const Node& root, bool is_action) {
            Text tree = entry("Schema", root.json(is_action, has_modifiers));
            return entry(name, list({object({entry("Id", "0"), entry("Name", quote("Default")), tree})}));
        };
        std::vector<Text> networks, buffer{
            entry("Id", "0"), entry("MaxEpisodeNum", max_episodes), entry("MaxStepNum", max_steps),
            entry("HasCompletions", "true"), entry("HasFinalObservations", "true"),
            entry("HasFinalMemoryStates", "true"),
            stream("Observations", agent.observation.width(), true), stream("Actions", agent.action.width(), true),
            stream("MemoryStates", agent.memory, false), stream("Rewards", 1, false)};
        if (has_modifiers) buffer.push_back(stream("ActionModifiers", agent.action.modifier(), true));
        for (size_t id = 0; id < 4; id++)
            networks.push_back(object({entry("Id", id), entry("Name", quote("DA_Network" + std::to_string(id))),
                                       entry("MaxByteNum", agent.networks[id].bytes.size())}));
        Text schemas = object({schema("Observations", agent.observation, false),
                               schema("Actions", agent.action, true)});
        return joined({entry("Networks", list(networks)), entry("ReplayBuffers", list({object(buffer)})),
                       entry("Schemas", schemas)});
    }

    Text name_entries() const {
        const char* keys[] = {"EpisodeStartsGuid", "EpisodeLengthsGuid", "EpisodeCompletionModesGuid",
                              "EpisodeFinalObservationsGuids", "EpisodeFinalMemoryStatesGuids", "ObservationsGuids",
                              "ActionsGuids", "ActionModifiersGuids", "MemoryStatesGuids", "RewardsGuids"};
        std::vector<Text> networks, arrays;
        for (size_t i = 0; i < COUNT; i++) {
            Text guid = quote(segments[i].name);
            if (i < STARTS) networks.push_back(object({entry("NetworkId", i), entry("Guid", guid)}));
            else if (i != MODIFIERS || has_modifiers)
                arrays.push_back(entry(keys[i - STARTS], i > MODES ? list({guid}) : guid));
        }
        return joined({entry("NetworkGuids", list(networks)), entry("ReplayBuffers", list({object(arrays)}))});
    }
};
