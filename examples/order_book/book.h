/* A limit order book with price-time priority. Prices are in ticks and sizes in lots. */
#ifndef BOOK_H
#define BOOK_H

#include <string.h>

enum { BUY, SELL };
enum { BOOK_CAPACITY = 256 }; /* background orders on one side; the agent's order has a place of its own */

typedef struct { int price, size, is_agents; } order;

/* Sorted by priority: the order that trades next is the last. */
typedef struct { order orders[BOOK_CAPACITY + 1]; int count, last_best; } book_side;

typedef struct { book_side sides[2]; } book;

/* What a market order traded: in all, and with the agent's resting order. `value` is the sum of price times size. */
typedef struct { int size, agent_size; double value, agent_value; } trade;

/* +1 for the side that gains priority with a higher price. */
static inline int direction(int side) { return side == BUY ? 1 : -1; }

/* An empty side keeps the best price that it last had. */
static inline int book_best(const book *b, int side) {
    const book_side *s = &b->sides[side];
    return s->count ? s->orders[s->count - 1].price : s->last_best;
}

static inline void book_remove(book *b, int side, int index) {
    book_side *s = &b->sides[side];
    s->last_best = book_best(b, side);
    s->count--;
    memmove(&s->orders[index], &s->orders[index + 1], (size_t)(s->count - index) * sizeof(order));
}

/* Rest an order that does not cross, behind every order at its price or better. A full side drops it. */
static inline void book_add(book *b, int side, order added) {
    book_side *s = &b->sides[side];
    int index = s->count;
    if (s->count >= BOOK_CAPACITY + added.is_agents) return;
    while (index > 0 && direction(side) * (s->orders[index - 1].price - added.price) >= 0) index--;
    memmove(&s->orders[index + 1], &s->orders[index], (size_t)(s->count - index) * sizeof(order));
    s->orders[index] = added;
    s->count++;
}

/* A market order from `side` takes from the other side, best price first and then oldest first. */
static inline trade book_take(book *b, int side, int size) {
    book_side *resting = &b->sides[!side];
    trade done = {0, 0, 0.0, 0.0};
    while (done.size < size && resting->count) {
        order *first = &resting->orders[resting->count - 1];
        int lots = first->size < size - done.size ? first->size : size - done.size;
        done.size += lots;
        done.value += (double)lots * first->price;
        if (first->is_agents) {
            done.agent_size += lots;
            done.agent_value += (double)lots * first->price;
        }
        if ((first->size -= lots) == 0) book_remove(b, !side, resting->count - 1);
    }
    return done;
}

/* The lots that rest within `ticks` of a side's best price. */
static inline int book_depth(const book *b, int side, int ticks) {
    const book_side *s = &b->sides[side];
    int lots = 0, best = book_best(b, side);
    for (int i = s->count - 1; i >= 0 && direction(side) * (best - s->orders[i].price) <= ticks; i--)
        lots += s->orders[i].size;
    return lots;
}

/* The index of the agent's order, or -1. */
static inline int book_find_agents(const book *b, int side) {
    int index = b->sides[side].count - 1;
    while (index >= 0 && !b->sides[side].orders[index].is_agents) index--;
    return index;
}

#endif
