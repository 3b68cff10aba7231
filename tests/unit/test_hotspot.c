#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "symbolize/java/hotspot_vm.h"
#include "tests/unit/hotspot_model.h"
#include "tests/unit/suite.h"

#define WHOLE ARRAY_SIZE(model.stack)

static const char FRAMES[] = " app/Shop.wrap app/Shop.pack app/Shop.main";

static struct registers frame;

static const char *unwound(struct hotspot *jvm, size_t offset, size_t words, int expected)
{
    static struct stack stack;
    static char text[256];
    size_t length = 0;

    ck_assert_int_eq(model_unwind(jvm, offset, words, &frame, &stack), expected);
    text[0] = 0;
    for (size_t i = 0; i < stack.depth; i++) {
        ck_assert(stack.frames[i].kind == FRAME_MANAGED);
        length += snprintf(text + length, sizeof(text) - length, " %s", stack.frames[i].name);
    }
    return text;
}

START_TEST(frames_lead_to_the_native_caller)
{
    struct hotspot *jvm = model_open();

    ck_assert_str_eq(unwound(jvm, CALL_OFFSET, WHOLE, 1), FRAMES);
    ck_assert_uint_eq(frame.value[CPU_IP], NATIVE_CALLER);
    ck_assert_uint_eq(frame.value[CPU_BX], SAVED_BX);
    ck_assert_uint_eq(frame.value[CPU_SP], (uint64_t)&model.stack[26]);
    hotspot_close(jvm);
}
END_TEST

START_TEST(every_short_copy_is_cut_after_true_frames)
{
    struct hotspot *jvm = model_open();

    for (size_t words = 0; words < 26; words++) {
        const char *found = unwound(jvm, CALL_OFFSET, words, -ERANGE);

        ck_assert(found[0] && strncmp(found, FRAMES, strlen(found)) == 0);
    }
    hotspot_close(jvm);
}
END_TEST

START_TEST(frame_awaiting_deoptimization_has_its_true_place)
{
    struct hotspot *jvm = model_open();

    model.stack[0] = (uint64_t)model.code.instructions + CALL_OFFSET;
    ck_assert_str_eq(unwound(jvm, 60, WHOLE, 1), FRAMES);
    hotspot_close(jvm);
}
END_TEST

START_TEST(scopes_in_a_cycle_leave_the_compiled_method)
{
    struct hotspot *jvm = model_open();

    model.code.scopes[1] = 4;
    ck_assert_str_eq(unwound(jvm, CALL_OFFSET, WHOLE, 1), " app/Shop.pack app/Shop.main");
    hotspot_close(jvm);
}
END_TEST

START_TEST(code_that_was_replaced_is_read_again)
{
    struct hotspot *jvm = model_open();

    unwound(jvm, CALL_OFFSET, WHOLE, 1);
    model.code.nmethod.compile_id++;
    model.code.pcs[1].scope = 1;
    usleep(60000);
    ck_assert_str_eq(unwound(jvm, CALL_OFFSET, WHOLE, 1), " app/Shop.pack app/Shop.main");
    hotspot_close(jvm);
}
END_TEST

START_TEST(names_outlive_the_memory)
{
    struct hotspot *jvm = model_open();

    hotspot_preload_names(jvm);
    memset(&model, 0, sizeof(model));
    usleep(300000);
    ck_assert_str_eq(hotspot_method_name(jvm, (uint64_t)&model.methods[MAIN]), "app/Shop.main");
    ck_assert_str_eq(hotspot_class_name(jvm, (uint64_t)&model.shop), "app/Shop");
    ck_assert_ptr_null(hotspot_class_name(jvm, (uint64_t)&model.loader));
    ck_assert_uint_eq(jvm->unnamed, 1);
    jvm->unnamed = 0;
    hotspot_close(jvm);
}
END_TEST

START_TEST(unknown_release_or_layout_is_refused)
{
    static const int32_t versions[] = {10, 23, 26, 17};

    for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
        struct hotspot *jvm = model_open();

        jvm->warned = true;
        model.version = versions[i];
        if (model.version == 17)
            model.types[2].type = "renamed";
        ck_assert(!hotspot_contains(jvm, (uint64_t)model.code.instructions));
        ck_assert_int_eq(hotspot_field_offset(jvm, "Symbol", "_body"), 2);
        hotspot_close(jvm);
    }
}
END_TEST

START_TEST(headers_give_classes_and_sizes)
{
    struct hotspot *jvm = model_open();
    struct hotspot_run runs[4];

    ck_assert_uint_eq(hotspot_read_objects(jvm, (uint64_t)model.objects, 17 * 8, runs, 4), 2);
    ck_assert_str_eq(runs[0].object.class_name, "app/Shop");
    ck_assert(runs[0].object.size == 40 && runs[0].count == 2);
    ck_assert_str_eq(runs[1].object.class_name, "[J");
    ck_assert(runs[1].object.size == 56 && runs[1].count == 1);
    ck_assert_uint_eq(hotspot_read_objects(jvm, (uint64_t)model.objects, 17 * 8, runs, 1), 1);
    hotspot_close(jvm);
}
END_TEST

START_TEST(hidden_classes_lose_their_addresses)
{
    struct hotspot *jvm = model_open();

    model.shop_name = (struct model_symbol){10, "Shop+0x7f0"};
    ck_assert_str_eq(unwound(jvm, CALL_OFFSET, WHOLE, 1), " Shop.wrap Shop.pack Shop.main");
    ck_assert_str_eq(hotspot_plain_name("[LShop$$Lambda+0x7f0;"), "[LShop$$Lambda;");
    ck_assert_str_eq(hotspot_plain_name("[B"), "[B");
    hotspot_close(jvm);
}
END_TEST

START_TEST(flags_are_found_by_name)
{
    struct hotspot *jvm = model_open();
    uint64_t value = 0;

    ck_assert(hotspot_flag(jvm, "UseTLAB", 1, &value) && value == 1);
    ck_assert(!hotspot_flag(jvm, "UseTLA", 1, &value));
    hotspot_close(jvm);
}
END_TEST

static size_t encode(uint32_t number, unsigned excluded, uint8_t bytes[5])
{
    size_t count = 0;

    for (; number + (uint64_t)excluded >= 192 && count < 4; number >>= 6) {
        number -= 192 - excluded;
        bytes[count++] = 192 + number % 64;
    }
    bytes[count++] = number + excluded;
    return count;
}

START_TEST(every_number_decodes_and_none_from_fewer_bytes)
{
    for (uint64_t number = 0; number <= UINT32_MAX; number += 1 + number / 997) {
        for (unsigned excluded = 0; excluded < 2; excluded++) {
            uint32_t version = excluded ? 21 : 17, decoded;
            uint8_t bytes[5];
            size_t size = encode(number, excluded, bytes);

            model_require(hotspot_decode_number(bytes, size, version, &decoded) == size);
            model_require(decoded == number);
            model_require(!hotspot_decode_number(bytes, size - 1, version, &decoded));
        }
    }
}
END_TEST

START_TEST(offsets_are_read_from_the_file_alone)
{
    static const char path[] = "build/fixtures/java/tables.so";
    struct elf_file *file;

    ck_assert_int_eq(elf_file_open(open(path, O_RDONLY), path, &file), 0);
    ck_assert_int_eq(hotspot_image_field_offset(file, "Klass", "_name"), 24);
    ck_assert_int_eq(hotspot_image_field_offset(file, "Symbol", "_body"), 6);
    ck_assert_int_eq(hotspot_image_field_offset(file, "Symbol", "_name"), -1);
    elf_file_close(file);
}
END_TEST

SUITE_MAIN("hotspot", frames_lead_to_the_native_caller, every_short_copy_is_cut_after_true_frames,
           frame_awaiting_deoptimization_has_its_true_place,
           scopes_in_a_cycle_leave_the_compiled_method, code_that_was_replaced_is_read_again,
           names_outlive_the_memory, unknown_release_or_layout_is_refused,
           headers_give_classes_and_sizes, hidden_classes_lose_their_addresses,
           flags_are_found_by_name, every_number_decodes_and_none_from_fewer_bytes,
           offsets_are_read_from_the_file_alone)
