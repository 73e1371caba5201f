// Writing, loading and evaluating Learning Agents snapshots. Like the engine, the loader trusts what it is given.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

using Floats = std::vector<float>;
using Bytes = std::vector<uint8_t>;
using Sizes = std::vector<uint32_t>;

enum LayerId : uint32_t {
    SEQUENCE = 1, NORMALIZE, DENORMALIZE, LINEAR, COMPRESSED, MULTI_LINEAR, RELU, ELU, TANH, PRELU, CELL, COPY, CONCAT,
    ARRAY, SET, OR_EXCLUSIVE, OR_INCLUSIVE, CLAMP, EXPERTS, GELU, LAYER_NORM, LIPSCHITZ, TILE, SPREAD, SLICE, RESIDUAL,
    FILM, GRU, CONV_1D, CONV_2D, SOFTMAX
};
const uint32_t SNAPSHOT_MAGIC = 0x1E9B0C80, MODEL_MAGIC = 0x0BA51C01, HEADER_BYTES = 24;

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
inline void append(Floats& to, const Floats& more) { to.insert(to.end(), more.begin(), more.end()); }

struct ModelWriter {
    std::mt19937& random;
    Bytes model;

    explicit ModelWriter(std::mt19937& source) : random(source) { words({MODEL_MAGIC, 1}); }

    void put(const void* data, size_t bytes, size_t alignment) {
        model.resize((model.size() + alignment - 1) / alignment * alignment);
        model.insert(model.end(), (const uint8_t*)data, (const uint8_t*)data + bytes);
    }
    void words(const Sizes& values) { put(values.data(), 4 * values.size(), 4); }
    template <class T> void array(const std::vector<T>& values) { put(values.data(), 4 * values.size(), 64); }

    void weights(uint32_t in, uint32_t out) {
        std::normal_distribution<float> weight(0, 1 / std::sqrt(float(std::max(in, 1u))));
        Floats values(in * out);
        for (float& w : values) w = weight(random);
        array(values);
    }
    void linear(uint32_t in, uint32_t out) {
        words({LINEAR, in, out});
        array(Floats(out));
        weights(in, out);
    }
    void mlp(const Sizes& widths, bool ends_in_activation = false) {
        uint32_t linears = widths.size() - 1;
        words({SEQUENCE, 2 * linears - !ends_in_activation});
        for (uint32_t i = 0; i < linears; i++) {
            linear(widths[i], widths[i + 1]);
            if (i + 1 < linears || ends_in_activation) words({ELU, widths[i + 1]});
        }
    }
    void denormalize(uint32_t n, float scale = 1) {
        words({DENORMALIZE, n});
        array(Floats(n));
        array(Floats(n, scale));
    }
    void concat(const Sizes& in, const Sizes& out) {  // The children are written next.
        words({CONCAT, uint32_t(in.size())});
        array(in);
        array(out);
    }
    Bytes snapshot(uint32_t in, uint32_t out, uint32_t hash) const {
        uint32_t header[] = {SNAPSHOT_MAGIC, 1, in, out, hash, uint32_t(model.size())};
        Bytes bytes(HEADER_BYTES + model.size());
        std::memcpy(bytes.data(), header, HEADER_BYTES);
        std::memcpy(bytes.data() + HEADER_BYTES, model.data(), model.size());
        return bytes;
    }
};

struct ModelReader {
    const uint8_t* model;
    size_t at = 8;

    template <class T> std::vector<T> take(size_t count, size_t alignment = 64) {
        at = (at + alignment - 1) / alignment * alignment;
        std::vector<T> values(count);
        if (count) std::memcpy(values.data(), model + at, count * sizeof(T));
        at += count * sizeof(T);
        return values;
    }
};

class Layer {
    uint32_t id = 0;
    Sizes n, ins, outs;  // The layer's counts in the order in which they are stored, and its children's sizes.
    Floats a, b;
    float epsilon = 0;
    std::vector<Layer> sub;
    struct Element {
        Floats encoded;
        const Layer *query, *key, *value;
    };

  public:
    Layer() = default;

    explicit Layer(ModelReader& r) : id(r.take<uint32_t>(1, 4)[0]) {
        auto counts = [&](size_t k) { n = r.take<uint32_t>(k, 4); };
        auto vectors = [&](size_t first, size_t second) { a = r.take<float>(first), b = r.take<float>(second); };
        auto splits = [&] { ins = r.take<uint32_t>(n[0]), outs = r.take<uint32_t>(n[0]); };
        auto children = [&](size_t k) { while (k--) sub.emplace_back(r); };
        switch (id) {
        case SEQUENCE: counts(1), children(n[0]); break;
        case NORMALIZE: case DENORMALIZE: case CLAMP: counts(1), vectors(n[0], n[0]); break;
        case LAYER_NORM: counts(1), vectors(n[0], n[0]), epsilon = r.take<float>(1, 4)[0]; break;
        case LINEAR: case LIPSCHITZ: counts(2), vectors(n[1], n[0] * n[1]); break;
        case MULTI_LINEAR: counts(3), vectors(n[0] * n[2], n[0] * n[1] * n[2]); break;
        case RELU: case ELU: case TANH: case GELU: case COPY: case SOFTMAX: counts(1); break;
        case PRELU: counts(1), a = r.take<float>(n[0]); break;
        case CELL: counts(3), children(5); break;
        case CONCAT: counts(1), splits(), children(n[0]); break;
        case ARRAY: counts(3), children(1); break;
        case SET: counts(6), children(4); break;
        case OR_EXCLUSIVE: counts(2), splits(), children(2 * n[0]); break;
        case OR_INCLUSIVE: counts(4), splits(), children(4 * n[0]); break;
        case SPREAD: counts(2), outs = r.take<uint32_t>(n[0]), children(n[0]); break;
        case SLICE: counts(3); break;
        case RESIDUAL: counts(1), children(1); break;
        case FILM: counts(6), children(3); break;
        case GRU: counts(2), children(3); break;
        case CONV_1D: counts(6), vectors(n[2] * n[1] * n[3], n[2]), children(1); break;
        case CONV_2D: counts(8), vectors(n[3] * n[2] * n[4] * n[4], n[3]), children(1); break;
        case EXPERTS: counts(2), children(1), children(r.take<uint32_t>(1, 4)[0]); break;
        case COMPRESSED: {
            counts(2);
            Floats offset = r.take<float>(n[0]), scale = r.take<float>(n[0]);
            a = r.take<float>(n[1]);
            for (uint16_t level : r.take<uint16_t>(n[0] * n[1])) {
                size_t row = b.size() / n[1];
                b.push_back(level * scale[row] + offset[row]);
            }
            break;
        }
        default: std::fprintf(stderr, "Layer id %u is not implemented.\n", id), std::exit(1);
        }
    }

    Floats operator()(const float* x) const {
        Floats y;
        switch (id) {
        case SEQUENCE:
            for (const Layer& layer : sub) y = layer(x), x = y.data();
            return y;
        case LINEAR: case COMPRESSED: case LIPSCHITZ: return blocks(x, 1, n[0], n[1]);
        case MULTI_LINEAR: return blocks(x, n[0], n[1], n[2]);
        case CONCAT:
            for (size_t i = 0; i < sub.size(); x += ins[i++]) append(y, sub[i](x));
            return y;
        case ARRAY:
            for (size_t i = 0; i < n[0]; i++) append(y, sub[0](x + i * n[1]));
            return y;
        case CELL: return cell(x);
        case GRU: return gru(x);
        case SET: return set(x);
        case OR_INCLUSIVE: return any_of(x);
        case SPREAD:
            for (const Layer& layer : sub) append(y, layer(x));
            return y;
        case SLICE: return Floats(x + n[1], x + n[1] + n[2]);
        case RESIDUAL:
            y = sub[0](x);
            for (size_t i = 0; i < n[0]; i++) y[i] += x[i];
            return y;
        case FILM: return modulate(x);
        case CONV_1D: return convolve_1d(sub[0](x));
        case CONV_2D: return convolve_2d(sub[0](x));
        case SOFTMAX: return softmax(x);
        case OR_EXCLUSIVE: return one_of(x);
        case EXPERTS: return best_two(x);
        case LAYER_NORM: return standardize(x);
        }
        y.resize(n[0]);
        for (size_t i = 0; i < n[0]; i++) y[i] = each(x[i], i);
        return y;
    }

  private:
    float each(float x, size_t i) const {
        switch (id) {
        case NORMALIZE: return (x - a[i]) / b[i];
        case DENORMALIZE: return x * b[i] + a[i];
        case CLAMP: return std::min(std::max(x, a[i]), b[i]);
        case RELU: return std::max(x, 0.f);
        case ELU: return x > 0 ? x : std::exp(x) - 1;
        case TANH: return std::tanh(x);
        case PRELU: return x > 0 ? x : a[i] * x;
        case GELU: return x * sigmoid(1.702f * x);
        default: return x;
        }
    }
    Floats blocks(const float* x, size_t count, size_t in, size_t out) const {
        Floats y = a;
        for (size_t row = 0; row < count * in; row++) {
            float* target = y.data() + row / in * out;
            for (size_t j = 0; j < out; j++) target[j] += x[row] * b[row * out + j];
        }
        return y;
    }
    Floats cell(const float* z) const {
        Floats r = sub[0](z), p = sub[1](z), memory = sub[2](z), y = sub[3](z);
        for (size_t i = 0; i < n[2]; i++)
            memory[i] = (1 - sigmoid(r[i])) * z[n[0] + i] + sigmoid(r[i]) * std::tanh(memory[i]);
        Floats recalled = sub[4](memory.data());
        for (size_t i = 0; i < n[1]; i++)
            y[i] = sigmoid(p[i]) * std::tanh(y[i]) + (1 - sigmoid(p[i])) * std::tanh(recalled[i]);
        append(y, memory);
        return y;
    }
    Floats gru(const float* z) const {
        Floats r = sub[0](z), u = sub[1](z), gated(z, z + n[0] + n[1]), y(2 * n[1]);
        for (size_t i = 0; i < n[1]; i++) gated[n[0] + i] *= sigmoid(r[i]);
        Floats candidate = sub[2](gated.data());
        for (size_t i = 0; i < n[1]; i++)
            y[i] = y[n[1] + i] = (1 - sigmoid(u[i])) * z[n[0] + i] + sigmoid(u[i]) * std::tanh(candidate[i]);
        return y;
    }
    Floats modulate(const float* x) const {
        Floats y = sub[0](x), condition = sub[1](x + n[0]);
        for (size_t i = 0; i < y.size(); i++) y[i] = y[i] * condition[i] + condition[y.size() + i];
        return sub[2](y.data());
    }
    Floats convolve_1d(const Floats& x) const {
        int length = n[0], in = n[1], out = n[2], kernel = n[3], padding = n[4];
        Floats y;
        for (int o = 0; o < out; o++)
            for (int start = -padding; start + kernel <= length + padding; start++) {
                y.push_back(b[o]);
                for (int tap = 0; tap < in * kernel; tap++) {
                    int at = start + tap % kernel;
                    if (n[5]) at = (at % length + length) % length;
                    if (at >= 0 && at < length) y.back() += a[o * in * kernel + tap] * x[tap / kernel * length + at];
                }
            }
        return y;
    }
    Floats convolve_2d(const Floats& x) const {
        int height = n[0], width = n[1], out = n[3], kernel = n[4], stride = n[5], padding = n[6];
        int area = kernel * kernel, taps = n[2] * area;
        Floats y;
        for (int o = 0; o < out; o++)
            for (int top = -padding; top + kernel <= height + padding; top += stride)
                for (int left = -padding; left + kernel <= width + padding; left += stride) {
                    y.push_back(b[o]);
                    for (int tap = 0; tap < taps; tap++) {
                        int row = top + tap % area / kernel, column = left + tap % kernel;
                        if (row < 0 || row >= height || column < 0 || column >= width) continue;
                        y.back() += a[o * taps + tap] * x[(tap / area * height + row) * width + column];
                    }
                }
        return y;
    }
    Floats softmax(const float* x) const {
        Floats y(x, x + n[0]);
        float top = 0, total = 0;
        for (float value : y) top = std::max(top, value);
        for (float& value : y) total += value = std::exp(value - top);
        for (float& value : y) value /= std::max(total, 1e-8f);
        return y;
    }
    Floats set(const float* x) const {
        std::vector<Element> present;
        for (size_t slot = 0; slot < n[0] && x[n[0] * n[1] + slot]; slot++)
            present.push_back({sub[0](x + slot * n[1]), &sub[1], &sub[2], &sub[3]});
        Floats y = attend(present, n[3], n[4], n[5]);
        y.push_back(float(present.size()) / n[0]);
        return y;
    }
    Floats any_of(const float* x) const {
        const float* flags = x + std::accumulate(ins.begin(), ins.end(), size_t(0));
        std::vector<Element> present;
        for (size_t i = 0, k = n[0]; i < k; x += ins[i++])
            if (flags[i]) present.push_back({sub[i](x), &sub[k + i], &sub[2 * k + i], &sub[3 * k + i]});
        Floats y = attend(present, n[1], n[2], n[3]);
        y.insert(y.end(), flags, flags + n[0]);
        return y;
    }
    static Floats attend(const std::vector<Element>& elements, size_t width, size_t depth, size_t heads) {
        std::vector<Floats> scores, values;
        for (const Element& element : elements) {
            Floats query = (*element.query)(element.encoded.data()), key = (*element.key)(element.encoded.data());
            scores.emplace_back(heads);
            for (size_t i = 0; i < heads * depth; i++) scores.back()[i / depth] += query[i] * key[i] / std::sqrt(depth);
            values.push_back((*element.value)(element.encoded.data()));
        }
        Floats y(heads * width);
        for (size_t i = 0; i < y.size(); i++) {
            float top = 0, total = 1;
            for (const Floats& score : scores) top = std::max(top, score[i / width]);
            for (const Floats& score : scores) total += std::exp(score[i / width] - top);
            for (size_t e = 0; e < scores.size(); e++)
                y[i] += std::exp(scores[e][i / width] - top) / total * values[e][i];
        }
        return y;
    }
    Floats one_of(const float* x) const {
        const float* flags = x + *std::max_element(ins.begin(), ins.end());
        size_t chosen = std::max_element(flags, flags + n[0]) - flags;
        Floats y = sub[n[0] + chosen](sub[chosen](x).data());
        y.insert(y.end(), flags, flags + n[0]);
        return y;
    }
    Floats best_two(const float* x) const {
        Floats scores = sub[0](x), others = scores;
        size_t first = std::max_element(scores.begin(), scores.end()) - scores.begin();
        others[first] = -INFINITY;
        size_t second = std::max_element(others.begin(), others.end()) - others.begin();
        Floats y = sub[1 + first](x), other = sub[1 + second](x);
        float share = sigmoid(scores[first] - scores[second]);
        for (size_t i = 0; i < y.size(); i++) y[i] = share * y[i] + (1 - share) * other[i];
        return y;
    }
    Floats standardize(const float* x) const {
        float mean = 0, variance = 0;
        for (size_t i = 0; i < n[0]; i++) mean += x[i] / n[0];
        for (size_t i = 0; i < n[0]; i++) variance += (x[i] - mean) * (x[i] - mean) / n[0];
        Floats y(n[0]);
        for (size_t i = 0; i < n[0]; i++) y[i] = (x[i] - mean) / std::sqrt(variance + epsilon) * b[i] + a[i];
        return y;
    }
};

struct Network {
    Bytes bytes;
    Layer root;

    uint32_t word(size_t index) const {
        uint32_t value;
        std::memcpy(&value, bytes.data() + 4 * index, 4);
        return value;
    }
    uint32_t inputs() const { return word(2); }
    uint32_t hash() const { return word(4); }

    bool load(const Bytes& snapshot) {
        bytes = snapshot;
        if (bytes.size() < HEADER_BYTES || word(0) != SNAPSHOT_MAGIC || word(1) != 1) return false;
        ModelReader reader{bytes.data() + HEADER_BYTES};
        root = Layer(reader);
        return true;
    }
    Floats operator()(const Floats& x) const { return root(x.data()); }
};
