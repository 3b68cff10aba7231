#include "probes/runtime/java_tlab.h"

#include <sys/param.h>

static uint64_t minus(uint64_t from, uint64_t amount)
{
    return from > amount ? from - amount : 0;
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

    uint64_t unseen = before - account->total;
    uint64_t room = minus(account->free, unseen);
    /*
     * Once less than its size was left, an object like this one would have been seen. What was
     * allocated from then on is kept for a smaller one; otherwise large arrays would take it all.
     */
    uint64_t owed = account->owed + unseen;
    uint64_t kept = MIN(owed, minus(sample->size, room));

    *account = (struct tlab_account){.total = total, .free = sample->free, .owed = kept};
    return sample->size + owed - kept;
}
