"""Calls one method as often as each line on stdin says."""

import sys
import time


class Cart:
    def total(self, amount: int) -> int:
        return amount + 1


def repeat(cart: Cart, count: int) -> int:
    start = time.monotonic_ns()
    for amount in range(count):
        cart.total(amount)
    return time.monotonic_ns() - start


print("ready", flush=True)
for line in sys.stdin:
    print("done", repeat(Cart(), int(line)), flush=True)
