#include "probes/runtime/java/tlab.h"

#include <sys/param.h>

/* A thread's mix of sizes is judged by about its last hundred samples. */
#define FADING 0.99F

static uint64_t minus(uint64_t from, uint64_t amount)
{
    return from > amount ? from - amount : 0;
}

static unsigned size_class(uint64_t size)
{
    return MIN(64 - __builtin_clzll(size | 1), TLAB_SIZE_CLASSES - 1);
}

/* The share of the unseen bytes that has lately been in objects smaller than this. */
static double share_below(const struct tlab_account *account, uint64_t size)
{
    double all = 1, larger = 0;

    for (unsigned i = 0; i < TLAB_SIZE_CLASSES; i++) {
        all += account->paid[i];
        larger += i >= size_class(size) ? account->paid[i] : 0;
    }
    return 1 - larger / all;
}

static void note_paid(struct tlab_account *account, uint64_t size, uint64_t bytes)
{
    for (unsigned i = 0; bytes && i < TLAB_SIZE_CLASSES; i++)
        account->paid[i] *= FADING;
    account->paid[size_class(size)] += bytes;
}

uint64_t tlab_weigh(struct tlab_account *account, const struct tlab_sample *sample)
{
    uint64_t total = sample->retired + sample->used;
    uint64_t before = minus(total, sample->size);

    /*
     * A thread's first sample stands for one whole buffer. The part of it that is older than the
     * trace makes up, on average, for the last buffer, which no sample will stand for.
     */
    if (!account->total || before < account->total) {
        uint64_t unseen = MIN(before, sample->new_tlab ? sample->new_tlab : sample->used);

        *account = (struct tlab_account){.total = before - unseen,
                                         .free = unseen + (sample->new_tlab ? 0 : sample->free)};
    }

    /* Any more than the buffer had room for belongs to samples that were lost. */
    uint64_t unseen = MIN(before - account->total, account->free);
    uint64_t room = account->free - unseen;
    /*
     * Once less than its size was left, an object like this one would have been seen. What was
     * allocated from then on is kept for a smaller one; otherwise large arrays would take it all.
     * But not all of it: an object as large that did fit may have reached into that stretch.
     */
    uint64_t owed = account->owed + unseen;
    uint64_t kept = MIN(owed, minus(sample->size, room) * share_below(account, sample->size));

    note_paid(account, sample->size, owed - kept);
    account->total = total;
    /* A JVMTI sampler moves the buffer's end forward for a while, so free may be too little. */
    account->free =
        sample->new_tlab ? minus(sample->new_tlab, sample->size) : MAX(room, sample->free);
    account->owed = kept;
    return sample->size + owed - kept;
}
