/*
 * Finds places to probe in a bytecode interpreter that may be stripped. Such an interpreter is one
 * huge function, with a table that leads to the handler of each opcode inside it. Each handler ends
 * by jumping through that table to the next.
 */
#pragma once

#include "compat/util/table.h"
#include "probes/plan/plan.h"
#include "symbolize/unwind/script_stack.h"
#include "symbolize/x86/disassembly.h"

/* A function and its cold parts. */
struct code_body {
    struct elf_file *file;
    struct disassembly parts[EVAL_LOOP_MAX_PARTS];
    size_t part_count;
    struct table targets; /* the addresses that its direct branches lead to */
};

/* False if no unwind entry covers the address. It must be closed even then. */
bool code_body_open(struct code_body *body, struct elf_file *file, uint64_t address);
void code_body_close(struct code_body *body);

/* The instruction that starts at this address, or NULL. */
const struct x86_instruction *code_at(const struct code_body *body, uint64_t address);
/* Each of its instructions in turn, starting from NULL. */
const struct x86_instruction *code_next(const struct code_body *body,
                                        const struct x86_instruction *previous);
/* The first branch, jump, call or return from this instruction on; or NULL. */
const struct x86_instruction *code_block_end(const struct code_body *body,
                                             const struct x86_instruction *from);
/* Where a direct call or jump leads, if that is outside the body; or 0. */
uint64_t code_callee(const struct code_body *body, const struct x86_instruction *instruction);

typedef bool (*instruction_test)(const struct code_body *body,
                                 const struct x86_instruction *instruction, void *context);

/*
 * Follows every path from this address to the next dispatch, or to an instruction that passes the
 * test. Returns the first of those that it finds, or NULL.
 */
const struct x86_instruction *code_search(const struct code_body *body, uint64_t start,
                                          instruction_test test, void *context);

/* The longest table of pointers into the body that it refers to; 0 if none has so many. */
uint64_t code_find_table(const struct code_body *body, size_t min_count, size_t *count);
uint64_t code_handler(const struct code_body *body, uint64_t table, size_t index);

/*
 * The cheapest instruction that runs exactly once for each run of this handler: the end of its
 * first block, unless other code jumps into that block. NULL if the address is no instruction.
 */
const struct x86_instruction *code_handler_site(const struct code_body *body, uint64_t handler);

/* Appends a site, or gives the one that the plan has there for this action. NULL if it cannot. */
struct site *code_plan_site(struct plan *plan, const struct module *module,
                            const struct x86_instruction *instruction, enum site_action action);

/* What a function that only fetches a value returns: a variable, and the fields that it follows. */
struct access_path {
    uint64_t variable; /* a link-time address; 0 if the path starts from the first argument */
    size_t count;
    int32_t offsets[OPERAND_MAX_LOADS];
};

/* False if the function does anything else before its first branch. */
bool access_path_of(struct elf_file *file, uint64_t function, struct access_path *path);
/* The path as a site at this address reads it. */
struct operand access_path_operand(const struct access_path *path, uint64_t site);
