// Schemas: their sizes, their JSON, their default encoder or decoder, and how actions are sampled from them.
#pragma once
#include <string>

#include "network.h"

using Text = std::string;

inline Text entry(const Text& key, const Text& json) { return '"' + key + "\": " + json; }
inline Text entry(const Text& key, size_t number) { return entry(key, std::to_string(number)); }
inline Text quote(const Text& text) {
    Text json = "\"";
    for (char c : text) json += c == '"' || c == '\\' ? Text{'\\', c} : Text{c};
    return json + '"';
}
inline Text joined(const std::vector<Text>& parts) {
    Text text;
    for (const Text& part : parts) text += (text.empty() ? "" : ", ") + part;
    return text;
}
inline Text object(const std::vector<Text>& entries) { return "{" + joined(entries) + "}"; }
inline Text list(const std::vector<Text>& items) { return "[" + joined(items) + "]"; }

struct Node {
    Text name, type;
    uint32_t num = 0;  // Values of a leaf, repeats of an Array, the width of an Encoding, or a convolution's side.
    std::vector<Node> children = {};
    Text normalization = "";  // Of a Continuous node in 5.8.

    // Every convolution here takes one channel to two, with a kernel of 2. A Conv1d wraps around.
    uint32_t convolved() const { return type == "Conv1d" ? 2 * (num + 1) : 2 * (num - 1) * (num - 1); }
    uint32_t seen() const { return has("Conv") ? convolved() : children.empty() ? width() : total(&Node::seen); }

    bool has(const char* word) const { return type.find(word) != Text::npos; }
    bool is_or() const { return type.compare(0, 2, "Or") == 0; }
    uint32_t repeats() const { return type == "Array" ? num : 1; }
    uint32_t choices() const { return is_or() ? children.size() : has("Discrete") ? num : 0; }
    uint32_t reals() const { return type == "Continuous" || has("Sparse") ? num : 0; }

    uint32_t total(uint32_t (Node::*size)() const) const {
        uint32_t sum = 0;
        for (const Node& child : children) sum += (child.*size)();
        return sum * repeats();
    }
    uint32_t width() const {
        uint32_t widest = 0;
        for (const Node& child : children) widest = std::max(widest, child.width());
        return (type == "OrExclusive" ? widest : total(&Node::width)) + reals() + choices();
    }
    uint32_t distribution() const { return total(&Node::distribution) + 2 * reals() + choices(); }
    uint32_t encoded() const { return type == "Encoding" ? num : total(&Node::encoded) + 2 * reals() + choices(); }
    uint32_t modifier() const { return 1 + total(&Node::modifier) + 2 * reals() + choices(); }

    Text json(bool is_action, bool has_modifiers, int index = -1) const {
        std::vector<Text> entries{entry("VectorSize", width()), entry("EncodedSize", is_action ? encoded() : seen()),
                                  entry("Type", quote(type))}, parts;
        if (is_action) entries.push_back(entry("DistributionSize", distribution()));
        if (is_action && has_modifiers) entries.push_back(entry("ModifierSize", modifier()));
        if (index >= 0) entries.push_back(entry("Index", index));
        if (!normalization.empty()) entries.push_back(entry("Normalization", quote(normalization)));
        if (has("Conv")) {
            bool is_1d = type == "Conv1d";
            entries.insert(entries.end(), {entry("InChannels", 1), entry("OutChannels", 2), entry("KernelSize", 2),
                                           entry("Padding", is_1d), entry("PaddingMode", is_1d)});
            if (is_1d) entries.push_back(entry("InputLength", num));
            else entries.insert(entries.end(), {entry("InputHeight", num), entry("InputWidth", num), entry("Stride", 1)});
        } else if (has("Named")) {
            for (uint32_t i = 0; i < num; i++) parts.push_back(quote(name + std::to_string(i)));
            entries.push_back(entry("ElementNames", list(parts)));
        } else if (num) {
            entries.push_back(entry(type == "Encoding" ? "EncodingSize" : "Num", num));
        }
        if (type == "Array" || type == "Encoding" || has("Conv")) {
            entries.push_back(entry("Element", children[0].json(is_action, has_modifiers)));
        } else if (!children.empty()) {
            for (int i = children.size(); i--;)  // Backwards, since only Index gives the order.
                parts.push_back(entry(children[i].name, children[i].json(is_action, has_modifiers, i)));
            entries.push_back(entry("Elements", object(parts)));
        }
        return object(entries);
    }

    // The default decoder of an action, or the encoder of an observation made of leaves, And, Array and Conv.
    void write_layer(ModelWriter& w, bool is_action) const {
        auto in = [&](const Node& node) { return is_action ? node.encoded() : node.width(); };
        auto out = [&](const Node& node) { return is_action ? node.distribution() : node.seen(); };
        if (type == "Null") return w.words({COPY, 0});
        if (children.empty()) return w.denormalize(out(*this));
        if (has("Conv")) {
            w.words({SEQUENCE, 2});
            w.words(type == "Conv1d" ? Sizes{CONV_1D, num, 1, 2, 2, 1, 1} : Sizes{CONV_2D, num, num, 1, 2, 2, 1, 0, 0});
            w.weights(type == "Conv1d" ? 2 : 4, 2);
            w.array(Floats(2));
        } else if (type == "Array") {
            w.words({ARRAY, num, in(children[0]), out(children[0])});
        } else if (type == "Encoding") {
            w.words({SEQUENCE, 3, ELU, num});
            w.mlp({num, in(children[0])});
        } else {
            Sizes ins, outs;
            for (const Node& child : children) ins.push_back(in(child)), outs.push_back(out(child));
            if (is_or()) ins.push_back(choices()), outs.push_back(choices());
            w.concat(ins, outs);
        }
        for (const Node& child : children) child.write_layer(w, is_action);
        if (is_or()) w.denormalize(choices());
        if (has("Conv")) w.words({ELU, convolved()});
    }
};

// Samples one action, making up a modifier for it as it goes.
struct Sampler {
    std::mt19937& random;
    float noise, mask_chance;
    Floats modifier = {};
    double log_probability = 0;
    Floats leanings = {};  // Each free decision on a scale from -1 to 1, for a task to score.

    bool happens(float chance) { return std::uniform_real_distribution<float>()(random) < chance; }

    // `counts` is false under a branch that was not chosen, which still has its place in the modifier.
    Floats sample(const Node& node, const float* d, bool counts = true) {
        size_t k = node.choices(), n = node.reals();
        Floats masks(k + n), action, flags(k);
        bool is_masked = !masks.empty() && happens(mask_chance);
        if (is_masked) masks[random() % masks.size()] = 1;
        modifier.push_back(mask_chance > 0 && (is_masked || !node.children.empty()));
        append(modifier, masks);
        for (size_t i = 0; i < n; i++) {
            float log_std = std::min(d[n + i], 10.f), z = noise * std::normal_distribution<float>()(random);
            modifier.push_back(masks[i] ? 3 : 0);
            action.push_back(masks[i] ? 3 : d[i] + std::exp(log_std) * z);
            if (!counts || masks[i]) continue;
            log_probability -= z * z / 2 + log_std + std::log(2 * std::acos(-1.0)) / 2;
            leanings.push_back(action[i]);
        }
        const float* logits = d + node.distribution() - k;
        if (node.has("Exclusive")) pick_one(logits, masks, flags, counts, is_masked);
        if (node.has("Inclusive")) pick_any(logits, masks, flags, counts);
        for (size_t i = 0; i < node.children.size() * node.repeats(); i++) {
            const Node& child = node.children[i % node.children.size()];
            bool is_chosen = !node.is_or() || flags[i];
            Floats part = sample(child, d, counts && is_chosen);
            if (is_chosen || node.type == "OrInclusive") append(action, is_chosen ? part : Floats(part.size()));
            d += child.distribution();
        }
        action.resize(node.width() - k);
        append(action, flags);
        return action;
    }

  private:
    void pick_one(const float* logits, const Floats& masks, Floats& flags, bool counts, bool is_masked) {
        size_t chosen = 0;
        double best = -INFINITY, total = 0;
        for (size_t i = 0; i < flags.size(); i++) {
            if (masks[i]) continue;
            double score = logits[i] + noise * std::extreme_value_distribution<double>()(random);
            if (score > best) best = score, chosen = i;
            total += std::exp(double(logits[i]));
        }
        flags[chosen] = 1;
        if (counts) log_probability += logits[chosen] - std::log(total);
        if (counts && !is_masked) leanings.push_back(2.f * chosen / (flags.size() - 1) - 1);
    }
    void pick_any(const float* logits, const Floats& masks, Floats& flags, bool counts) {
        for (size_t i = 0; i < flags.size(); i++) {
            if (masks[i]) continue;
            flags[i] = noise ? happens(sigmoid(logits[i])) : logits[i] > 0;
            if (!counts) continue;
            log_probability += std::log(sigmoid(flags[i] ? logits[i] : -logits[i]));
            leanings.push_back(2 * flags[i] - 1);
        }
    }
};
