/* What `make demo` traces: a shop in which one order in fifty misses the price cache. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ORDERS 200
#define SEPARATE __attribute__((noinline))

static void *volatile last_buffer;

static inline __attribute__((always_inline)) void use_buffer(size_t size)
{
    last_buffer = malloc(size);
    if (last_buffer)
        memset(last_buffer, 0, size);
    free(last_buffer);
}

SEPARATE int parse_order(int order)
{
    use_buffer(256);
    return order % 100;
}

SEPARATE int look_up_price(int item)
{
    if (item % 50 == 7)
        usleep(30000);
    return 100 + item;
}

SEPARATE int render_receipt(int price)
{
    use_buffer(16384);
    return price > 0;
}

SEPARATE int handle_order(int order)
{
    int price = look_up_price(parse_order(order));

    return render_receipt(price) ? price : 0;
}

int main(void)
{
    int takings = 0;

    for (int order = 0; order < ORDERS; order++)
        takings += handle_order(order);
    return takings ? EXIT_SUCCESS : EXIT_FAILURE;
}
