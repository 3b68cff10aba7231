/* Where a probe finds a value. The loader turns each operand into BPF instructions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "bpfobj/x86_registers.h"

#define OPERAND_MAX_LOADS 6

/*
 * value = base + index * scale + constant
 * for each load: value = memory[value + offset]     (8 bytes; the last load reads size bytes)
 * value = (value >> shift), cut to size bytes, sign-extended if is_signed, then & mask, + addend
 *
 * A zeroed operand is absent, and reads as 0.
 */
struct operand {
    bool present;
    bool has_base;
    bool from_frame;  /* in place of a register, the base is the site's frame.address */
    bool is_frame;    /* it is that address; the loader sets this */
    bool untags;      /* each pointer on the way may have flags in its low three bits */
    bool may_be_null; /* a null pointer on the way is no fault, and makes the value 0 */
    uint8_t scale;    /* 0 without an index */
    uint8_t loads;
    enum cpu_register base, index;
    int32_t offsets[OPERAND_MAX_LOADS];
    int64_t constant;
    uint8_t shift;
    uint8_t size; /* 1, 2, 4 or 8 */
    bool is_signed;
    int32_t addend;
    uint64_t mask; /* 0 keeps every bit */
};

static inline struct operand operand_constant(int64_t value)
{
    return (struct operand){.present = true, .constant = value, .size = 8};
}

static inline struct operand operand_register(enum cpu_register base)
{
    return (struct operand){.present = true, .has_base = true, .base = base, .size = 8};
}

static inline struct operand operand_frame(void)
{
    return (struct operand){.present = true, .from_frame = true, .size = 8};
}

/* The size bytes at pointer + offset. pointer must be 8 bytes wide, with room for one more load. */
static inline struct operand operand_load(struct operand pointer, int32_t offset, uint8_t size)
{
    pointer.offsets[pointer.loads++] = offset;
    pointer.size = size;
    pointer.is_signed = false;
    return pointer;
}

/* An address in the probed file, by link-time addresses: right at any load address. */
static inline struct operand operand_address(uint64_t site, uint64_t address)
{
    struct operand operand = operand_register(CPU_IP);

    operand.constant = (int64_t)(address - site);
    return operand;
}

static inline struct operand operand_global(uint64_t site, uint64_t variable, uint8_t size)
{
    return operand_load(operand_address(site, variable), 0, size);
}
