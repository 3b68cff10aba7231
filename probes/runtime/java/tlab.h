/*
 * Weighs the allocations that do not fit into what is left of a thread's buffer (its TLAB). Only
 * those are seen, and the JVM's own count for the thread tells how many bytes went unseen between.
 *
 * After each one, the room that is left in the buffer is a window on the thread's next allocations.
 *
 * - An object as large as the whole window is certain to be seen. It stands for itself alone.
 * - Of the smaller ones, we see the one that covers the window's last byte. Each has a chance of
 *   that in proportion to its size, so it is a fair sample, and stands for the window.
 * - What a sample sticks out past its window belongs to no site in particular. Nor does a window
 *   that a collection cuts short. Those bytes go to the first sample of the next buffer, which is
 *   independent of them. If the thread or the run ends first, they cannot be placed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct tlab_sample {
    uint64_t size;
    uint64_t new_tlab; /* the size of the buffer that was taken for it; 0 if it went outside */
    uint64_t total;    /* all that the thread has allocated, with this object */
};

/* Zeroed for a new thread. */
struct tlab_account {
    uint64_t total;
    uint64_t window, filled; /* its length, and how much of it has gone unseen */
    uint64_t carried;
    bool is_first_window; /* of its buffer */
    bool is_watched;      /* every event since total was read should have reached us */
};

struct tlab_weight {
    uint64_t bytes;    /* that the sample stands for, its own included */
    uint64_t unplaced; /* that belong to samples which were lost */
    bool ends_buffer;  /* it is the fair sample of a whole buffer */
};

/* For a thread that was running before tracing began. */
struct tlab_account tlab_open(uint64_t total, uint64_t room);
struct tlab_weight tlab_weigh(struct tlab_account *account, const struct tlab_sample *sample);
/* Closes the account, and returns the bytes that no sample has stood for. */
uint64_t tlab_close(struct tlab_account *account, uint64_t total);
