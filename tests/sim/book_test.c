/* Price-time priority, by hand. */
#include <assert.h>

#include "../../examples/order_book/book.h"

int main(void) {
    static book b;
    for (int side = BUY; side <= SELL; side++) {
        int best = 100, worse = best - direction(side);
        order far = {worse, 10, 0}, first = {best, 3, 0}, agents = {best, 4, 1}, last = {best, 5, 0};
        book_add(&b, side, far);
        book_add(&b, side, first);
        book_add(&b, side, agents);
        book_add(&b, side, last);
        assert(book_best(&b, side) == best && book_depth(&b, side, 0) == 12 && book_depth(&b, side, 1) == 22);

        trade done = book_take(&b, !side, 2); /* The older order at the same price goes first. */
        assert(done.size == 2 && done.agent_size == 0);
        done = book_take(&b, !side, 3);
        assert(done.size == 3 && done.agent_size == 2 && done.agent_value == 200);
        done = book_take(&b, !side, 9); /* The agent's other 2, the last 5, and 2 at the worse price. */
        assert(done.agent_size == 2 && done.value == 7 * best + 2 * worse && book_find_agents(&b, side) == -1);
        done = book_take(&b, !side, 50);
        assert(done.size == 8 && book_best(&b, side) == worse);

        for (int i = 0; i < 2 * BOOK_CAPACITY; i++) book_add(&b, side, far);
        book_add(&b, side, agents); /* A full side still has room for the agent. */
        assert(book_find_agents(&b, side) == BOOK_CAPACITY);
    }
    return 0;
}
