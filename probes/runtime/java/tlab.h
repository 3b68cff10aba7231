/*
 * Weighs the allocations that do not fit into what is left of a thread's buffer (its TLAB).
 *
 * Only those are seen. The chance that an object is the one to cross the buffer's end grows with
 * its size, so it stands for the bytes that went unseen since the thread's last such object. The
 * JVM's own count for the thread tells how many those are.
 */
#pragma once

#include <stdint.h>

#define TLAB_SIZE_CLASSES 28

struct tlab_sample {
    uint64_t size;
    uint64_t new_tlab;   /* the size of the buffer that was taken for it; 0 if it went outside */
    uint64_t retired;    /* the thread's bytes in earlier buffers and outside them */
    uint64_t used, free; /* of its present buffer. They count the object too; free is for outside */
};

/* Zeroed for a thread that has not been seen. */
struct tlab_account {
    uint64_t total, free; /* after the last sample */
    uint64_t owed;        /* unseen bytes that no sample has stood for yet */
    /* The unseen bytes that samples have stood for lately, by the number of bits in their size. */
    float paid[TLAB_SIZE_CLASSES];
};

/* The bytes that the sample stands for, its own included. */
uint64_t tlab_weigh(struct tlab_account *account, const struct tlab_sample *sample);
