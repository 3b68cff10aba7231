#include "symbolize/unwind/script_memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

enum {
    BLOCK_BYTES = 512,
    BLOCK_COUNT = 512,
    SLOT_COUNT = 4 * BLOCK_COUNT,
};

static struct {
    struct process *process;
    struct footprint *footprint;
    uint64_t walk;
    size_t count;
    uint8_t bytes[BLOCK_COUNT][BLOCK_BYTES];
    /* Open addressing. A slot of an earlier walk is free. */
    struct slot {
        uint64_t address, walk;
        uint32_t index;
        bool used;
    } slots[SLOT_COUNT];
} memory;

static struct slot *slot_of(uint64_t address)
{
    size_t index = (address * 0x9e3779b97f4a7c15ULL >> 40) % SLOT_COUNT;

    while (memory.slots[index].walk == memory.walk && memory.slots[index].address != address)
        index = (index + 1) % SLOT_COUNT;
    return &memory.slots[index];
}

static void forget_blocks(void)
{
    memory.walk++;
    memory.count = 0;
}

/* The next unused bytes hold this block. */
static struct slot *add_block(uint64_t address)
{
    struct slot *slot = slot_of(address);

    *slot = (struct slot){.address = address, .walk = memory.walk, .index = memory.count++};
    return slot;
}

static int compare_addresses(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

/* The call stops at a block that is gone. What it misses is read later, if it is still needed. */
static void fetch(pid_t tid, struct footprint *footprint)
{
    struct iovec local = {memory.bytes, footprint->count * BLOCK_BYTES};
    struct iovec ranges[FOOTPRINT_MAX_BLOCKS];
    size_t count = 0;

    qsort(footprint->blocks, footprint->count, sizeof(uint64_t), compare_addresses);
    for (size_t i = 0; i < footprint->count; i++) {
        if (i && footprint->blocks[i] == footprint->blocks[i - 1] + BLOCK_BYTES)
            ranges[count - 1].iov_len += BLOCK_BYTES;
        else
            ranges[count++] = (struct iovec){(void *)footprint->blocks[i], BLOCK_BYTES};
    }
    ssize_t size = process_vm_readv(tid, &local, 1, ranges, count, 0);
    for (ssize_t i = 0; i < size / BLOCK_BYTES; i++)
        add_block(footprint->blocks[i]);
}

void script_memory_begin(struct process *process, pid_t tid, struct footprint *footprint)
{
    memory.process = process;
    memory.footprint = footprint;
    forget_blocks();
    if (footprint && footprint->count) {
        fetch(tid, footprint);
        footprint->count = 0;
    }
}

static const uint8_t *block_at(uint64_t address)
{
    struct footprint *footprint = memory.footprint;
    struct slot *slot = slot_of(address);

    if (slot->walk != memory.walk) {
        if (memory.count == BLOCK_COUNT)
            forget_blocks();
        if (process_read(memory.process, address, memory.bytes[memory.count], BLOCK_BYTES))
            return NULL;
        slot = add_block(address);
    }
    if (!slot->used && footprint && footprint->count < FOOTPRINT_MAX_BLOCKS)
        footprint->blocks[footprint->count++] = address;
    slot->used = true;
    return memory.bytes[slot->index];
}

bool script_memory_read(uint64_t address, uint64_t *word)
{
    size_t within = address % BLOCK_BYTES, size = sizeof(*word);
    const uint8_t *block = block_at(address - within);

    *word = 0;
    if (block && within + size > BLOCK_BYTES)
        return !process_read(memory.process, address, word, size);
    if (block)
        memcpy(word, block + within, size);
    return block;
}
