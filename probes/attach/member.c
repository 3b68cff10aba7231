#include "probes/attach/member.h"

#include <unistd.h>

#include "compat/util/array.h"
#include "compat/util/error.h"

static int open_event(struct member *member, const struct attachment *attachment, pid_t tid,
                      bool inherit)
{
    int *slot = array_push(member->events, member->event_count);

    if (!slot)
        return -ENOMEM;
    *slot = attachment_open_event(attachment, tid, inherit);
    member->event_count -= *slot < 0;
    return *slot < 0 ? *slot : 0;
}

int member_open_events(struct member *member, const struct attachment *attachment, bool inherit)
{
    size_t before = member->event_count;

    if (!member->process)
        return open_event(member, attachment, -1, false);
    for (size_t i = 0; i < member->owners.count; i++) {
        int err = open_event(member, attachment, member->owners.items[i].tid, inherit);

        if (err && err != -ESRCH)
            return err;
    }
    return member->event_count > before ? 0 : -ESRCH;
}

/* SIGKILL may cut this short, but the keeper's close then takes the breakpoint out. */
void member_close_events(struct member *member, size_t kept)
{
    while (member->event_count > kept)
        close(member->events[--member->event_count]);
}

void member_swap_events(struct member *a, struct member *b)
{
    struct member old = *a;

    a->owners = b->owners;
    a->events = b->events;
    a->event_count = b->event_count;
    b->owners = old.owners;
    b->events = old.events;
    b->event_count = old.event_count;
}

/* Takes over the semaphore, which hand_over gives to the guardian. */
static int hold_semaphore(struct member *member, struct semaphore *semaphore,
                          int (*hand_over)(const struct semaphore *, struct guardian_ticket *))
{
    struct raised_semaphore *raised = array_push(member->semaphores, member->semaphore_count);
    int err = raised ? hand_over(semaphore, &raised->ticket) : error_no_memory();

    if (!err) {
        raised->semaphore = *semaphore;
        return 0;
    }
    member->semaphore_count -= raised != NULL;
    semaphore_close(semaphore);
    return err;
}

int member_raise_semaphore(struct member *member, const struct attachment *attachment)
{
    uint64_t address = attachment->semaphore_address, base = attachment->semaphore_base;
    struct semaphore semaphore;

    /* The sites of one USDT probe share its semaphore. */
    for (size_t i = 0; i < member->semaphore_count; i++) {
        if (member->semaphores[i].semaphore.address == address)
            return 0;
    }
    if (!address)
        return 0;
    /* A rate that the program chose is left as it is, but is held in case it becomes 0. */
    int err = semaphore_open(member->process, address, base, &semaphore);
    if (err && !semaphore_needs_raising(member->process, address, base)) {
        member->locked_rate = address;
        member->locked_rate_error = -err;
        return 0;
    }
    return err ? err : hold_semaphore(member, &semaphore, guardian_raise);
}

int member_restore_rates(struct member *member)
{
    uint64_t rate;
    int count = 0;

    if (member->locked_rate &&
        process_read(member->process, member->locked_rate, &rate, sizeof(rate)) == 0 && !rate)
        return semaphore_explain_rate(process_pid(member->process), member->locked_rate_error);
    for (size_t i = 0; i < member->semaphore_count; i++) {
        const struct semaphore *semaphore = &member->semaphores[i].semaphore;

        if (semaphore->base && semaphore_is_off(semaphore))
            count += semaphore_raise(semaphore) == 0;
    }
    return count;
}

void member_adopt_semaphores(struct member *member, const struct member *original)
{
    struct semaphore copy;

    for (size_t i = 0; i < original->semaphore_count; i++) {
        if (semaphore_open_copy(member->process, &original->semaphores[i].semaphore, &copy))
            hold_semaphore(member, &copy, guardian_adopt);
    }
}

void member_clear(struct member *member)
{
    member_close_events(member, 0);
    for (size_t i = 0; i < member->semaphore_count; i++) {
        if (!guardian_undo(member->semaphores[i].ticket))
            semaphore_lower(&member->semaphores[i].semaphore);
        semaphore_close(&member->semaphores[i].semaphore);
    }
    owner_threads_clear(&member->owners);
    free(member->events);
    free(member->semaphores);
}
