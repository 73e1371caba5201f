// Four small tasks, and an agent that plays them with the engine's default networks.
//
//   reach      Move to a target on a line and stay there. 12 steps, truncated; leaving the line terminates.
//              The best mean return is 11.64.
//   recall     Name, at the fifth step, a cue seen only at the first. The best is 1 with memory and 0.5 without.
//   composite  Lean every part of a nested, randomly masked action towards a cue. One step; the best is 1.
//   sensors    For 5.8. Lean one value towards a cue in a ring of rays, and one towards a cue in an image. The best is 1.
#pragma once
#include "schema.h"

struct Episode {
    Floats observations, actions, modifiers, memories, rewards, final_observation, final_memory;
    bool terminated = false;
};

class Agent {
    Text task;
    std::mt19937 random;
    float position = 0, target = 0;
    int step = 0;

  public:
    Node observation, action;
    uint32_t memory;
    Network networks[4];  // Policy, critic, encoder, decoder.
    float mask_chance = 0, units = 1;
    bool rewards_log_probability = false;

    Agent(const Text& name, uint32_t hidden, uint32_t memory_size, uint32_t seed, const Text& cell,
          const Text& normalization)
        : task(name), random(seed), memory(cell == "NoMemoryCell" ? 0 : memory_size) {
        Node real{"Value", "Continuous", 1};
        auto seen = [&](const Text& label, uint32_t n) { return Node{label, "Continuous", n, {}, normalization}; };
        observation = {"", "And", 0, {seen("Self", 1), {"Targets", "Array", 1, {seen("Value", 1)}}}};
        action = {"", "And", 0, {{"Move", "Continuous", 1}}};
        if (task == "recall") action.children = {{"Answer", "DiscreteExclusive", 2}};
        if (task == "sensors") {
            observation.children = {{"Rays", "Conv1d", 4, {seen("", 4)}}, {"Image", "Conv2d", 3, {seen("", 9)}},
                                    {"Items", "Sparse", 1}, {"Tags", "NamedSparse", 2}};
            action.children = {{"Move", "Continuous", 2}};
        }
        if (task == "composite")
            action.children = {
                {"Steer", "Continuous", 2},
                {"Gear", "NamedDiscreteExclusive", 3},
                {"Lights", "Array", 2, {{"", "DiscreteInclusive", 2}}},
                {"Tool", "OrExclusive", 0,
                 {{"Aim", "Continuous", 1}, {"Idle", "Null"}, {"Pick", "DiscreteExclusive", 2}}},
                {"Extras", "OrInclusive", 0, {{"Horn", "Null"}, {"Boost", "Continuous", 1}}},
                {"Trim", "Encoding", 4, {real}}};
        build_networks(hidden, cell);
    }

    Episode play(float noise) {
        std::uniform_real_distribution<float> anywhere(-1, 1);
        position = anywhere(random), target = anywhere(random), step = 0;
        if (task != "reach") position = position > 0 ? 1 : -1, target = target > 0 ? 1 : -1;
        if (task == "recall" || task == "composite") position = 0;
        Episode episode;
        Floats remembered(memory);
        while (!episode.terminated && step < 12) {
            append(episode.observations, observe());
            append(episode.memories, remembered);
            Floats input = networks[2](observe());
            append(input, remembered);
            Floats output = networks[0](input);
            remembered.assign(output.end() - memory, output.end());
            Sampler sampler{random, noise, mask_chance};
            Floats chosen = sampler.sample(action, networks[3](output).data());
            float reward = advance(sampler.leanings, episode.terminated);
            append(episode.actions, chosen);
            append(episode.modifiers, sampler.modifier);
            episode.rewards.push_back(rewards_log_probability ? sampler.log_probability : reward);
        }
        episode.final_observation = observe(), episode.final_memory = remembered;
        return episode;
    }

    double score() {  // The mean return without noise.
        double total = 0;
        for (int i = 0; i < 400; i++)
            for (float reward : play(0).rewards) total += reward;
        return total / 400;
    }

  private:
    Floats observe() const {
        Floats values{position, target};
        if (task == "recall") values = {step / 4.f, step == 0 ? target : 0};
        if (task == "sensors") values = Floats(13), values[position > 0 ? 0 : 2] = values[target > 0 ? 4 : 12] = 1;
        for (float& value : values) value = units == 1 ? value : units * (value + 3);
        values.resize(observation.width());
        return values;
    }
    float advance(const Floats& leanings, bool& terminated) {
        step++;
        if (task == "reach") {
            position += 0.5f * std::clamp(leanings[0], -1.f, 1.f);
            terminated = std::abs(position) > 2;
            return std::max(0.f, 1 - std::abs(position - target));
        }
        terminated = task != "recall" || step == 5;
        if (task == "sensors") return 1 - (std::abs(leanings[0] - position) + std::abs(leanings[1] - target)) / 2;
        float reward = 0;
        for (float leaning : leanings) reward += std::max(0.f, 1 - std::abs(leaning - target) / 2) / leanings.size();
        return terminated ? reward : 0;
    }
    static void write_policy(ModelWriter& policy, uint32_t O, uint32_t H, uint32_t A, uint32_t M, const Text& cell) {
        if (cell == "NoMemoryCell") {
            policy.words({SEQUENCE, 2});
            policy.mlp({O, H, H, A});
            return policy.denormalize(A, 0.1f);
        }
        uint32_t recalled = cell == "StandardGRU" ? M : H;
        policy.words({SEQUENCE, 3});
        policy.concat({O, M}, {H, M});
        policy.mlp({O, H, H}, true);
        policy.words({COPY, M});
        if (cell == "StandardGRU") {
            policy.words({GRU, H, M});
            for (int gate = 0; gate < 3; gate++) policy.linear(H + M, M);
        } else {
            policy.words({CELL, H, H, M});
            for (uint32_t out : {M, H, M, H}) policy.linear(H + M, out);
            policy.linear(M, H);
        }
        policy.concat({recalled, M}, {A, M});
        policy.words({SEQUENCE, 2});
        policy.mlp({recalled, H, A});
        policy.denormalize(A, 0.1f);
        policy.words({COPY, M});
    }
    void build_networks(uint32_t H, const Text& cell) {
        uint32_t O = observation.seen(), A = action.encoded(), M = memory;
        ModelWriter policy(random), critic(random), encoder(random), decoder(random);
        write_policy(policy, O, H, A, M, cell);
        critic.mlp({O + M, H, H, 1});
        observation.write_layer(encoder, false);
        action.write_layer(decoder, true);
        // The hashes are made up: a trainer only has to give them back.
        networks[0].load(policy.snapshot(O + M, A + M, 0xF0000000));
        networks[1].load(critic.snapshot(O + M, 1, 0xF0000001));
        networks[2].load(encoder.snapshot(observation.width(), O, 0xF0000002));
        networks[3].load(decoder.snapshot(A, action.distribution(), 0xF0000003));
    }
};
