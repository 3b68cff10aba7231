/* What a program may ask of Linux 4.5, and of the loader. No system header is needed. */
#pragma once

#include "bpfobj/params.h"
#include "bpfobj/record.h"
#include "bpfobj/x86_registers.h"

#define INLINE static inline __attribute__((always_inline))
#define PROGRAM(type, name) __attribute__((section(type "/" #name), used)) int name(void *context)
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

#define UPDATE_ANY 0
#define UPDATE_NOEXIST 1
#define ALREADY_THERE (-17) /* -EEXIST */

static void *(*const helper_map_lookup)(uint64_t map, const void *key) = (void *)1;
static int (*const helper_map_update)(uint64_t map, const void *key, const void *value,
                                      uint64_t flags) = (void *)2;
static int (*const helper_map_delete)(uint64_t map, const void *key) = (void *)3;
/* The loader swaps this for probe_read_user where the kernel has it. */
static long (*const helper_read)(void *to, uint32_t size, uint64_t from) = (void *)4;
static uint64_t (*const helper_time_ns)(void) = (void *)5;
static uint64_t (*const helper_cpu)(void) = (void *)8;
/* Returns only if it fails. */
static long (*const helper_tail_call)(void *context, uint64_t map, uint64_t index) = (void *)12;
static uint64_t (*const helper_tgid_tid)(void) = (void *)14;
static long (*const helper_comm)(void *to, uint32_t size) = (void *)16;
static long (*const helper_output)(void *context, uint64_t map, uint64_t cpu, const void *data,
                                   uint64_t size) = (void *)25;
/* Linux 4.6: only behind PARAM_STACK_MAP. */
static long (*const helper_stack_id)(void *context, uint64_t map, uint64_t flags) = (void *)27;
/* Linux 5.15: only behind PARAM_IDS_IN_COOKIE. */
static uint64_t (*const helper_cookie)(void *context) = (void *)174;

/* Volatile, so that each test of a parameter sits next to its load, where the loader can fold it.
 */
#define param(id)                                                                                  \
    ({                                                                                             \
        uint64_t param_value;                                                                      \
        __asm__ volatile("%0 = %1 ll"                                                              \
                         : "=r"(param_value)                                                       \
                         : "i"((uint64_t)PARAM_MARK << 32 | (id)));                                \
        param_value;                                                                               \
    })

#define operand(context, id) (((uint64_t(*)(void *))(OPERAND_CALL_BASE + (long)(id)))(context))
#define has_operand(id) param(PARAM_HAS_OPERAND + (id))

/* Hides a value's origin from the compiler. */
#define opaque(value) __asm__ volatile("" : "+r"(value))

/* An old verifier's null check covers one register and no copy of it, so one comes before any copy.
 */
#define map_lookup(map, key)                                                                       \
    ({                                                                                             \
        void *map_value = helper_map_lookup(param(map), key);                                      \
        __asm__ volatile("if %0 == 0 goto +0" : "+r"(map_value));                                  \
        map_value;                                                                                 \
    })
#define map_insert(map, key, value) helper_map_update(param(map), key, value, UPDATE_NOEXIST)
#define map_replace(map, key, value) helper_map_update(param(map), key, value, UPDATE_ANY)
#define map_delete(map, key) helper_map_delete(param(map), key)

/*
 * Accesses to a member of a map's value. They are in assembly, since the compiler might add the
 * offset to the pointer, which Linux 4.x refuses.
 */
#define load(value, member)                                                                        \
    ({                                                                                             \
        uint64_t loaded;                                                                           \
        __asm__ volatile("%0 = *(u%3 *)(%1 + %2)"                                                  \
                         : "=r"(loaded)                                                            \
                         : "r"(value), "i"(__builtin_offsetof(__typeof__(*(value)), member)),      \
                           "i"(8 * sizeof((value)->member)));                                      \
        (__typeof__((value)->member))loaded;                                                       \
    })
#define store(value, member, content)                                                              \
    __asm__ volatile("*(u%3 *)(%0 + %1) = %2"                                                      \
                     :                                                                             \
                     : "r"(value), "i"(__builtin_offsetof(__typeof__(*(value)), member)),          \
                       "r"((uint64_t)(content)), "i"(8 * sizeof((value)->member)))
#define atomic_add(value, member, amount)                                                          \
    __asm__ volatile("lock *(u64 *)(%0 + %1) += %2"                                                \
                     :                                                                             \
                     : "r"(value), "i"(__builtin_offsetof(__typeof__(*(value)), member)),          \
                       "r"((uint64_t)(amount)))

/* 0 if it cannot be read. */
INLINE uint64_t read_word(uint64_t address)
{
    uint64_t word = 0;

    helper_read(&word, sizeof(word), address);
    return word;
}

INLINE uint64_t hash_add(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 29;
}
