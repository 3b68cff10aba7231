/* Every function of three real files, against what binutils makes of the same bytes. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "compat/util/array.h"
#include "probes/plan/placement.h"
#include "probes/plan/x86_closure.h"
#include "symbolize/go/binary.h"
#include "symbolize/space/languages.h"
#include "tests/unit/suite.h"

#define LIBRARIES "/usr/lib/x86_64-linux-gnu/"

struct listed {
    uint64_t address, target; /* of a direct jump or call, or 0 */
    bool jumps, calls, returns, is_target;
    int32_t return_offset; /* by the unwind tables, or -1 */
};

struct listing {
    struct module module;
    struct listed *items;
    size_t count;
};

static struct listed *listed_from(const struct listing *listing, uint64_t address)
{
    size_t low = 0, high = listing->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (listing->items[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return &listing->items[low];
}

static struct listed *listed_at(const struct listing *listing, uint64_t address)
{
    struct listed *found = listed_from(listing, address);

    return found < listing->items + listing->count && found->address == address ? found : NULL;
}

static FILE *run(const char *tool, const char *path)
{
    char command[256];

    snprintf(command, sizeof(command), "%s %s", tool, path);
    FILE *output = popen(command, "r");
    ck_assert_ptr_nonnull(output);
    return output;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void read_instruction(struct listed *listed, const char *text)
{
    while (starts_with(text, "bnd ") || starts_with(text, "notrack ") || starts_with(text, "repz "))
        text = strchr(text, ' ') + 1;
    listed->jumps = text[0] == 'j' || starts_with(text, "loop") || starts_with(text, "xbegin");
    listed->calls = starts_with(text, "call");
    listed->returns = starts_with(text, "ret");
    if (listed->jumps || listed->calls)
        listed->target = strtoull(text + strcspn(text, " "), NULL, 16);
}

static void read_disassembly(struct listing *listing)
{
    FILE *output = run("objdump -dz --no-show-raw-insn", listing->module.path);
    char line[4096], *rest;

    while (fgets(line, sizeof(line), output)) {
        uint64_t address = strtoull(line, &rest, 16);

        if (!starts_with(rest, ":\t"))
            continue;

        struct listed *listed = array_push(listing->items, listing->count);
        if (!listed)
            abort();
        *listed = (struct listed){.address = address, .return_offset = -1};
        read_instruction(listed, rest + 2);
    }
    ck_assert_int_eq(pclose(output), 0);
    for (size_t i = 0; i < listing->count; i++) {
        struct listed *target = listed_at(listing, listing->items[i].target);

        if (target)
            target->is_target = true;
    }
}

/* Each row of an unwind table holds from its address to the next row's. */
static void read_frames(struct listing *listing)
{
    FILE *output = run("readelf --debug-dump=frames-interp,no-follow-links", listing->module.path);
    char line[4096], *rest;
    uint64_t end = 0;

    while (fgets(line, sizeof(line), output)) {
        uint64_t address = strtoull(line, &rest, 16);
        const char *range = strstr(line, "..");

        if (strstr(line, " CIE") || strstr(line, " FDE "))
            end = range ? strtoull(range + 2, NULL, 16) : 0;
        if (rest - line != 16)
            continue;

        int32_t offset = starts_with(rest, " rsp+") ? strtol(rest + 5, NULL, 10) - X86_WORD : -1;
        for (struct listed *listed = listed_from(listing, address);
             listed < listing->items + listing->count && listed->address < end; listed++)
            listed->return_offset = offset;
    }
    ck_assert_int_eq(pclose(output), 0);
}

static struct listing listing_open(const char *path)
{
    struct listing listing = {.module.path = path};
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    ck_assert_msg(fd >= 0, "%s is missing", path);
    ck_assert_int_eq(language_open_file(fd, path, &listing.module.file), 0);
    read_disassembly(&listing);
    if (!go_binary_of(listing.module.file))
        read_frames(&listing);
    return listing;
}

struct tally {
    size_t functions, refused, moved, cheap, frames_compared, returns;
};

/* Check's own assertions write to a pipe each time that they hold. */
#define EXPECT(condition, address)                                                                 \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("%s at %#" PRIx64 " in %s", #condition, address, listing->module.path);   \
    } while (0)

static void check_frame(const struct listing *listing, const struct site *site,
                        const struct listed *listed, struct tally *tally)
{
    const struct go_binary *go = go_binary_of(listing->module.file);
    int32_t expected = listed->return_offset;
    uint32_t size;

    if (go && go_binary_frame_size(go, site->at.address, &size) == 0)
        expected = size;
    if (expected < 0)
        return;
    EXPECT(site->return_offset == expected, site->at.address);
    tally->frames_compared++;
}

static void check_entry(const struct listing *listing, uint64_t start, struct tally *tally)
{
    struct placement placement;
    const struct site *site = &placement.site;

    tally->functions++;
    if (placement_find((struct code_address){&listing->module, start}, "it", 0, &placement) < 0) {
        tally->refused++;
        return;
    }
    tally->cheap += !site->at.single_steps;
    if (site->at.address == start)
        return;
    tally->moved++;

    const struct listed *first = listed_at(listing, start),
                        *last = listed_at(listing, site->at.address);
    EXPECT(first && last && first < last, site->at.address);
    for (const struct listed *passed = first; passed < last; passed++) {
        /* Go's stack check may branch to morestack, which starts the function anew. */
        EXPECT(!passed->jumps || site->filters[0].value.present, passed->address);
        EXPECT(!passed->calls && !passed->returns && !passed[1].is_target, passed->address);
    }
    check_frame(listing, site, last, tally);
}

static void check_returns(const struct listing *listing, uint64_t start, struct tally *tally)
{
    struct closure closure;

    if (closure_open(&closure, NULL, (struct code_address){&listing->module, start}) < 0)
        return;
    for (const struct closure_part *part = closure.parts; part < closure.parts + closure.part_count;
         part++) {
        for (size_t i = 0; part->module == &listing->module && i < part->disassembly.count; i++) {
            const struct instruction *insn = &part->disassembly.insns[i];
            const struct listed *listed = listed_at(listing, insn->x86.address);

            if (!closure_is_code(part, insn))
                continue;
            EXPECT(listed, insn->x86.address);
            EXPECT(listed->returns == closure_returns_at(part, insn) ||
                       (listed->returns && closure.gap_count),
                   listed->address);
            tally->returns += listed->returns;
        }
    }
    closure_close(&closure);
}

static const struct subject {
    const char *path;
    size_t least_functions, least_cheap_percent;
} subjects[] = {
    {LIBRARIES "libc.so.6", 1500, 55},
    {LIBRARIES "libstdc++.so.6", 3000, 55},
    {"build/fixtures/code/gocalls-debian-plain", 1000, 75},
};

static void check_subject(const struct subject *subject)
{
    struct listing listing = listing_open(subject->path);
    struct elf_file *file = listing.module.file;
    struct tally tally = {0};
    size_t count;
    const struct symbol *functions = elf_file_functions(file, &count);

    for (size_t i = 0; i < count; i++) {
        if ((i && functions[i].address == functions[i - 1].address) ||
            symbol_is_cold_part(functions[i].name))
            continue;
        check_entry(&listing, functions[i].address, &tally);
        check_returns(&listing, functions[i].address, &tally);
    }
    printf("%s: %zu functions, %zu refused, %zu moved, %zu emulated, %zu returns\n", subject->path,
           tally.functions, tally.refused, tally.moved, tally.cheap, tally.returns);
    ck_assert_uint_ge(tally.functions, subject->least_functions);
    ck_assert_uint_le(tally.refused * 100, tally.functions);
    ck_assert_uint_ge(tally.cheap * 100, tally.functions * subject->least_cheap_percent);
    ck_assert_uint_ge(tally.frames_compared, tally.moved / 4);
    ck_assert_uint_ge(tally.returns, tally.functions / 2);
    free(listing.items);
    elf_file_close(file);
}

START_TEST(c_library)
{
    check_subject(&subjects[0]);
}
END_TEST

START_TEST(cxx_library)
{
    check_subject(&subjects[1]);
}
END_TEST

START_TEST(go_program)
{
    check_subject(&subjects[2]);
}
END_TEST

SUITE_MAIN("placement", c_library, cxx_library, go_program)
