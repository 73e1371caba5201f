"""Which queue model is right? One-lot orders at the touch of order-by-order books, followed for 30 s under each.

python benchmarks/book_queues.py BOOK [BOOK ...]
"""

import sys

import numpy as np
import pandas as pd

from gym_exec.book.envs.batch import BookBatch
from gym_exec.book.kernel.records import QUEUES, REST
from gym_exec.book.problem import ExecBookProblem


def fills_at_rest(problem: ExecBookProblem, orders: np.ndarray) -> np.ndarray:
    """Whether each order filled before its deadline."""
    batch = BookBatch(problem.venue, len(orders), orders, is_discrete=True)
    batch.begin(np.arange(len(orders)), orders)
    batch.step(np.full(len(orders), float(REST)))
    return batch.figures()["passive"] == 1


def one_lot_orders(book: str) -> tuple[ExecBookProblem, np.ndarray]:
    problem = ExecBookProblem.from_kwargs(book=book, window_s=30, step_s=30, band=None, order_size=10)
    orders = problem.select("all")
    orders["amount"] = orders["lot"]
    return problem, orders


def main() -> None:
    rows = {}
    for book in sys.argv[1:]:
        problem, orders = one_lot_orders(book)
        filled = {queue: fills_at_rest(problem.varied(queue=queue), orders) for queue in QUEUES}
        rates = {queue: f"{flags.mean():.1%}" for queue, flags in filled.items()}
        differing = f"{(filled['behind'] != filled['exact']).mean():.1%}"
        rows[problem.book.instruments[0]] = {"orders": len(orders), **rates, "behind differs": differing}
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    main()
