#include "probes/runtime/java/tlab.h"

#include <sys/param.h>

/* The JVM keeps back up to this much at the end of a buffer, for prefetching and a filler. */
#define RESERVE_BYTES 1024

static uint64_t minus(uint64_t from, uint64_t amount)
{
    return from > amount ? from - amount : 0;
}

struct tlab_account tlab_open(uint64_t total, uint64_t room)
{
    return (struct tlab_account){.total = total, .window = room, .is_first_window = true};
}

/* Moves on to this total. Returns the bytes that the buffer had no room for. */
static uint64_t fill(struct tlab_account *account, uint64_t total)
{
    uint64_t unseen = minus(total, account->total);
    uint64_t fitted = MIN(unseen, account->window - account->filled);

    account->filled += fitted;
    return unseen - fitted;
}

struct tlab_weight tlab_weigh(struct tlab_account *account, const struct tlab_sample *sample)
{
    uint64_t excess = fill(account, minus(sample->total, sample->size));
    uint64_t room = account->window - account->filled;
    struct tlab_weight weight = {sample->size, account->is_watched ? excess : 0, false};

    /* An object that would have fitted is seen because a collection has taken the buffer away. */
    if (sample->size + RESERVE_BYTES > room && sample->size + RESERVE_BYTES < account->window) {
        uint64_t covered = account->filled + sample->size;
        uint64_t overshoot = minus(covered, account->window);

        weight.bytes = covered - overshoot;
        weight.ends_buffer = account->is_first_window;
        if (account->is_first_window) {
            weight.bytes += account->carried;
            account->carried = 0;
        }
        account->carried += overshoot;
        account->window = room;
        account->filled = 0;
        account->is_first_window = false;
    }
    if (sample->new_tlab) {
        account->carried += account->filled;
        account->window = minus(sample->new_tlab, sample->size);
        account->filled = 0;
        account->is_first_window = true;
    }
    account->total = sample->total;
    account->is_watched = true;
    return weight;
}

uint64_t tlab_close(struct tlab_account *account, uint64_t total)
{
    fill(account, total);

    uint64_t rest = account->filled + account->carried;
    *account = tlab_open(MAX(total, account->total), account->window - account->filled);
    return rest;
}
