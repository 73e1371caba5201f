/* Each agent works one parent order through a limit order book of its own. README.md describes the task.
 *
 * There is no impact formula. A market order pays for the levels that it eats, and moves the price because later
 * orders are placed relative to the quotes that it leaves.
 */
#include "gym_exec_sim.h"

#include "book.h"

enum { N_STEPS = 20, EVENTS_PER_STEP = 200, WARM_UP_EVENTS = 2000 };
enum { START_PRICE = 10000 }; /* so a tick is about 1 bp */
enum { MIN_PARENT = 200, MAX_PARENT = 400, MAX_FLOW_SIZE = 9, PLACEMENT_TICKS = 20, UNFILLED_TICKS = 50 };
enum { LIMIT_PERCENT = 30, MARKET_PERCENT = 6 }; /* of events; the rest are attempts to cancel */
enum { ELAPSED, REMAINING, PARENT_SIZE, SPREAD, FAR_TOUCH, FAR_DEPTH, NEAR_TOUCH, NEAR_DEPTH, RESTING, MOVE, N_COLUMNS };
enum { N_PACES = 5 };

/* Multiples of the even pace, which is what remains over the steps that remain. */
static const double PACES[N_PACES] = {0.0, 0.5, 1.0, 2.0, 4.0};

typedef struct {
    book market;
    uint64_t random;
    int side, parent, remaining, passive, step;
    double arrival, paid; /* the mid at the start; the sum of price times size over the fills */
} episode;

/* SplitMix64, scaled to [0, n). */
static int draw(episode *e, int n) {
    uint64_t z = e->random += 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return (int)((((z ^ (z >> 31)) >> 32) * (uint64_t)n) >> 32);
}

static double mid(const episode *e) { return 0.5 * (book_best(&e->market, BUY) + book_best(&e->market, SELL)); }

static void fill(episode *e, int size, double value) {
    e->remaining -= size;
    e->paid += value;
}

/* Every event uses the same number of draws, so one seed gives every policy the same flow. */
static void background_event(episode *e) {
    int kind = draw(e, 100), side = draw(e, 2), size = 1 + draw(e, MAX_FLOW_SIZE);
    int distance = 1 + draw(e, PLACEMENT_TICKS), victim = draw(e, BOOK_CAPACITY);
    const book_side *own = &e->market.sides[side];
    if (kind < LIMIT_PERCENT) {
        order added = {book_best(&e->market, !side) - direction(side) * distance, size, 0};
        book_add(&e->market, side, added);
    } else if (kind < LIMIT_PERCENT + MARKET_PERCENT) {
        trade done = book_take(&e->market, side, size);
        fill(e, done.agent_size, done.agent_value);
        e->passive += done.agent_size;
    } else if (victim < own->count && !own->orders[victim].is_agents) {
        book_remove(&e->market, side, victim); /* So each resting order is cancelled at the same rate. */
    }
}

static void reset(episode *e) {
    e->market.sides[BUY].count = e->market.sides[SELL].count = 0;
    e->market.sides[BUY].last_best = START_PRICE - 1;
    e->market.sides[SELL].last_best = START_PRICE + 1;
    for (int i = 0; i < WARM_UP_EVENTS; i++) background_event(e);
    e->side = draw(e, 2);
    e->parent = e->remaining = MIN_PARENT + draw(e, MAX_PARENT - MIN_PARENT + 1);
    e->passive = e->step = 0;
    e->arrival = mid(e);
    e->paid = 0.0;
}

static int lots_at_pace(const episode *e, int64_t choice) {
    return (int)(PACES[choice] * e->remaining / (N_STEPS - e->step) + 0.5);
}

static int at_most(int lots, int limit) { return lots < limit ? lots : limit; }

/* Keep `size` lots at the best price of the agent's side. An order keeps its place unless it moves or grows. */
static void quote(episode *e, int size) {
    int index = book_find_agents(&e->market, e->side), price = book_best(&e->market, e->side);
    if (index >= 0) {
        order *resting = &e->market.sides[e->side].orders[index];
        if (size > 0 && resting->price == price && resting->size >= size) {
            resting->size = size;
            return;
        }
        book_remove(&e->market, e->side, index);
    }
    if (size > 0 && direction(e->side) * (book_best(&e->market, !e->side) - price) > 0) {
        order added = {price, size, 1};
        book_add(&e->market, e->side, added);
    }
}

static void cross(episode *e, int size) {
    trade done = book_take(&e->market, e->side, at_most(size, e->remaining));
    fill(e, done.size, done.value);
}

/* Against the arrival mid, with what remains marked at the present mid. */
static double shortfall_bps(const episode *e) {
    double average_price = (e->paid + e->remaining * mid(e)) / e->parent;
    return 1e4 * direction(e->side) * (average_price - e->arrival) / e->arrival;
}

static void step(episode *e, const int64_t *action) {
    int market_lots = lots_at_pace(e, action[0]), limit_lots = lots_at_pace(e, action[1]);
    cross(e, market_lots);
    quote(e, at_most(limit_lots, e->remaining));
    for (int i = 0; i < EVENTS_PER_STEP; i++) background_event(e);
    if (++e->step == N_STEPS) { /* The deadline: sweep the book, and pay a penalty on what even that leaves. */
        quote(e, 0);
        cross(e, e->remaining);
        double penalty_price = book_best(&e->market, !e->side) + direction(e->side) * UNFILLED_TICKS;
        fill(e, e->remaining, e->remaining * penalty_price);
    }
}

/* Seen from the agent's side, so that buying and selling look alike. */
static void observe(const episode *e, float *out) {
    const book *b = &e->market;
    int index = book_find_agents(b, e->side);
    double columns[N_COLUMNS];
    columns[ELAPSED] = e->step / (double)N_STEPS;
    columns[REMAINING] = (double)e->remaining / e->parent;
    columns[PARENT_SIZE] = e->parent / (double)MAX_PARENT;
    columns[SPREAD] = (book_best(b, SELL) - book_best(b, BUY)) / 5.0;
    columns[FAR_TOUCH] = book_depth(b, !e->side, 0) / 25.0;
    columns[FAR_DEPTH] = book_depth(b, !e->side, 4) / 100.0;
    columns[NEAR_TOUCH] = book_depth(b, e->side, 0) / 25.0;
    columns[NEAR_DEPTH] = book_depth(b, e->side, 4) / 100.0;
    columns[RESTING] = index < 0 ? 0.0 : b->sides[e->side].orders[index].size / 25.0;
    columns[MOVE] = direction(e->side) * (mid(e) - e->arrival) / 20.0;
    for (int i = 0; i < N_COLUMNS; i++) out[i] = (float)fmax(-10.0, fmin(10.0, columns[i]));
}

int main(void) {
    const uint32_t choices[2] = {N_PACES, N_PACES};
    gx_sim sim;
    gx_connect(&sim);
    int observation = gx_box(&sim, GX_OBSERVATION, "", GX_FLOAT32, N_COLUMNS, -10.0, 10.0);
    int action = gx_multi_discrete(&sim, GX_ACTION, "", 2, choices);
    int shortfall = gx_info(&sim, "shortfall_bps"), passive_share = gx_info(&sim, "passive_share");
    if (!gx_start(&sim, sim.n_agents)) return gx_close(&sim);

    episode *episodes = (episode *)calloc(sim.n_agents, sizeof(episode));
    if (!episodes) gx_fail(&sim, "out of memory");

    while (gx_next(&sim)) {
        for (uint32_t i = 0; i < sim.n_agents; i++) {
            episode *e = &episodes[i];
            if (sim.todo[i] == GX_SKIP) continue;
            if (sim.todo[i] == GX_RESET) {
                if (sim.seeded[i]) e->random = sim.seed[i];
                reset(e);
            } else {
                double before = shortfall_bps(e);
                if (e->remaining) step(e, (const int64_t *)gx_data(&sim, action, i));
                sim.reward[i] = before - shortfall_bps(e);
                sim.terminated[i] = e->remaining == 0;
            }
            observe(e, (float *)gx_data(&sim, observation, i));
            *(double *)gx_data(&sim, shortfall, i) = shortfall_bps(e);
            *(double *)gx_data(&sim, passive_share, i) = (double)e->passive / e->parent;
        }
    }
    free(episodes);
    return gx_close(&sim);
}
