#include "tools/trace/snapshot/unpickler.h"

#include <inttypes.h>

#include "tools/trace/snapshot/instructions.h"
#include "tools/trace/snapshot/literals.h"

#define UNSET pickled_make(PICKLED_NOTHING, 2)

enum {
    LATEST_PROTOCOL = 5,
    INSTRUCTION_LIMIT = 9, /* with its argument, unless that is a line */
    INSTRUCTIONS_A_CHECK = 4096
};

struct machine {
    struct input *input;
    struct pickle *pickle;
    ARRAY_OF(pickled) stack, memo;
    ARRAY_OF(uint32_t) marks; /* the stack's height at each */

    /* The current instruction's. taken lasts until the next push. */
    uint64_t argument;
    bool has_line;
    struct text line;
    const pickled *taken;
    size_t count;
    char buffer[EVENT_TEXT_LIMIT];
};

bool weir_unpickler_recognise(const struct input *input)
{
    static const char *const starts[] = {"(dp", "(lp", "}q", "]q"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (strncmp((const char *)input->at, starts[i], strlen(starts[i])) == 0)
            return true;
    return input->at[0] == 0x80 && input->at[1] >= 2 && input->at[1] < '\t';
}

static weir_status push(struct machine *machine, pickled value)
{
    return ARRAY_PUSH(&machine->stack, value);
}

static size_t above_mark(const struct machine *machine)
{
    return machine->stack.count - (machine->marks.count ? machine->marks.items[machine->marks.count - 1] : 0);
}

static weir_status take(struct machine *machine, size_t count)
{
    machine->count = count == MARKED ? above_mark(machine) : count;
    if (count == MARKED ? !machine->marks.count : count > above_mark(machine))
        return PICKLE_DAMAGED("an instruction lacks its operands");
    machine->marks.count -= count == MARKED;
    machine->stack.count -= machine->count;
    machine->taken = machine->stack.items + machine->stack.count;
    return WEIR_OK;
}

static weir_status peek(const struct machine *machine, pickled *value)
{
    if (!above_mark(machine))
        return PICKLE_DAMAGED("an instruction lacks its operands");
    *value = machine->stack.items[machine->stack.count - 1];
    return WEIR_OK;
}

static weir_status get(struct machine *machine)
{
    if (machine->argument >= machine->memo.count || machine->memo.items[machine->argument] == UNSET)
        return PICKLE_DAMAGED("it refers to an object that it has not made");
    return push(machine, machine->memo.items[machine->argument]);
}

/* Picklers number in order, from 0 or 1. */
static weir_status put(struct machine *machine, uint64_t number)
{
    if (number > machine->memo.count + 1)
        return PICKLE_DAMAGED("it numbers an object out of order");
    while (number >= machine->memo.count)
        WEIR_TRY(ARRAY_PUSH(&machine->memo, UNSET));
    return peek(machine, &machine->memo.items[number]);
}

static weir_status fill(struct machine *machine, pickled container, enum pickled_type type)
{
    if (pickled_type(container) == PICKLED_OPAQUE || container == PICKLED_UNUSABLE)
        return WEIR_OK;
    if (pickled_type(container) != type || (type == PICKLED_DICT && machine->count % 2))
        return PICKLE_DAMAGED("it adds items to something that cannot take them");
    return weir_pickle_append(machine->pickle, container, machine->taken, machine->count);
}

static weir_status fill_top(struct machine *machine, enum pickled_type type)
{
    pickled container;
    WEIR_TRY(peek(machine, &container));
    return fill(machine, container, type);
}

static weir_status make_container(struct machine *machine, enum pickled_type type, pickled *value)
{
    WEIR_TRY(weir_pickle_add_container(machine->pickle, type, value));
    return fill(machine, *value, type);
}

/* Without a name, it follows on a line of its own. */
static weir_status make_global(struct machine *machine, struct text module, struct text name, pickled *value)
{
    char text[128];
    size_t length = min_u64(module.length, sizeof text / 2);
    memcpy(text, module.start, length);
    text[length++] = '.';
    if (!name.start)
        WEIR_TRY(weir_literal_line(machine->input, machine->buffer, &name));
    name.length = min_u64(name.length, sizeof text - length);
    memcpy(text + length, name.start, name.length);
    WEIR_TRY(weir_pickle_add_string(machine->pickle, (struct text){text, length + name.length}, value));
    *value = pickled_make(PICKLED_OPAQUE, pickled_index(*value));
    return WEIR_OK;
}

/* A call's result stands for itself as what was called. The standard kinds of dictionary are only data. */
static weir_status make_result(struct machine *machine, pickled *value)
{
    if (!machine->count || pickled_type(machine->taken[0]) != PICKLED_OPAQUE)
        return WEIR_OK;
    *value = machine->taken[0];
    struct text name = pickled_text(machine->pickle, pickled_make(PICKLED_STRING, pickled_index(*value)));
    if (weir_text_is(name, "collections.OrderedDict") || weir_text_is(name, "collections.defaultdict"))
        return weir_pickle_add_container(machine->pickle, PICKLED_DICT, value);
    return WEIR_OK;
}

/* *value is PICKLED_UNUSABLE at first. */
static weir_status make_value(struct machine *machine, enum action action, pickled *value)
{
    struct pickle *pickle = machine->pickle;
    uint64_t argument = machine->argument;
    switch (action) {
    case DO_NONE:
        *value = 0;
        return WEIR_OK;
    case DO_DUPLICATE:
        return peek(machine, value);
    case DO_BYTES:
        return weir_literal_skip(machine->input, argument);
    case DO_UNSIGNED:
        return weir_pickle_add_number(pickle, argument, false, value);
    case DO_SIGNED:
        return weir_pickle_add_number(pickle, (uint64_t)(int32_t)argument, argument > INT32_MAX, value);
    case DO_INTEGER:
        return machine->has_line ? weir_literal_decimal(machine->line, pickle, value)
                                 : weir_literal_integer(machine->input, argument, pickle, value);
    case DO_STRING:
        return machine->has_line ? weir_literal_escaped(machine->line, pickle, value)
                                 : weir_literal_string(machine->input, argument, pickle, value);
    case DO_LIST:
        return make_container(machine, PICKLED_LIST, value);
    case DO_DICT:
        return make_container(machine, PICKLED_DICT, value);
    case DO_GLOBAL:
        return make_global(machine, machine->line, (struct text){0}, value);
    case DO_STACK_GLOBAL:
        return make_global(machine, pickled_text(pickle, machine->taken[0]),
                           pickled_text(pickle, machine->taken[1]), value);
    case DO_CALL:
        return make_result(machine, value);
    default:
        return WEIR_OK;
    }
}

static weir_status execute(struct machine *machine, enum action action)
{
    pickled value = PICKLED_UNUSABLE;
    switch (action) {
    case DO_PROTOCOL:
        if (machine->argument > LATEST_PROTOCOL)
            return BAD_TRACE("this pickle has protocol %" PRIu64 ", and weir reads up to protocol %d",
                             machine->argument, LATEST_PROTOCOL);
        return WEIR_OK;
    case DO_NOTHING:
    case DO_STOP:
        return WEIR_OK;
    case DO_MARK:
        return ARRAY_PUSH(&machine->marks, (uint32_t)machine->stack.count);
    case DO_DROP:
        return take(machine, above_mark(machine) ? 1 : MARKED);
    case DO_GET:
        return get(machine);
    case DO_PUT:
        return put(machine, machine->argument);
    case DO_MEMOIZE:
        return put(machine, machine->memo.count);
    case DO_APPEND:
        return fill_top(machine, PICKLED_LIST);
    case DO_SET_ITEMS:
        return fill_top(machine, PICKLED_DICT);
    default:
        WEIR_TRY(make_value(machine, action, &value));
        return push(machine, value);
    }
}

static weir_status read_argument(struct machine *machine, size_t width)
{
    struct input *input = machine->input;
    machine->has_line = width == LINE;
    machine->argument = 0;
    if (machine->has_line) {
        WEIR_TRY(weir_literal_line(input, machine->buffer, &machine->line));
        if (!weir_parse_count(machine->line, &machine->argument))
            machine->argument = UINT64_MAX;
        return WEIR_OK;
    }
    if (input_left(input) < width)
        return PICKLE_CUT_SHORT();
    for (size_t i = width; i > 0; i--)
        machine->argument = machine->argument << 8 | input->at[i - 1];
    input->at += width;
    return WEIR_OK;
}

static weir_status step(struct machine *machine, bool *stopped)
{
    WEIR_TRY(input_want(machine->input, INSTRUCTION_LIMIT));
    if (!input_left(machine->input))
        return PICKLE_CUT_SHORT();
    uint8_t opcode = *machine->input->at++;
    struct instruction instruction = weir_pickle_instructions[opcode];
    if (instruction.action == DO_UNKNOWN)
        return BAD_TRACE("the pickle is damaged: 0x%02x is no instruction", opcode);
    *stopped = instruction.action == DO_STOP;
    WEIR_TRY(read_argument(machine, instruction.width));
    WEIR_TRY(take(machine, instruction.count));
    return execute(machine, instruction.action);
}

static weir_status check_memory(const struct machine *machine)
{
    uint64_t own = ARRAY_BYTES(&machine->stack) + ARRAY_BYTES(&machine->memo) + ARRAY_BYTES(&machine->marks);
    if (own + weir_pickle_memory(machine->pickle) > PICKLE_MEMORY_LIMIT)
        return BAD_TRACE(
            "the pickle is too large: its data takes over %s; record it with a lower max_entries",
            BYTES_TEXT(PICKLE_MEMORY_LIMIT));
    return WEIR_OK;
}

static weir_status run(struct machine *machine, struct progress *progress, pickled *root, uint64_t *offset)
{
    WEIR_TRY(ARRAY_ROOM(&machine->stack, 1));
    for (bool stopped = false; !stopped;) {
        for (size_t i = 0; i < INSTRUCTIONS_A_CHECK && !stopped; i++) {
            *offset = input_offset(machine->input);
            WEIR_TRY(step(machine, &stopped));
        }
        WEIR_TRY(check_memory(machine));
        weir_progress_update(progress, *offset, machine->input->size);
    }
    *root = machine->taken[0];
    return WEIR_OK;
}

weir_status weir_unpickle(struct input *input, struct progress *progress, struct pickle *pickle,
                          pickled *root, uint64_t *offset)
{
    struct machine machine = {.input = input, .pickle = pickle, .line = {"", 0}};
    weir_status status = run(&machine, progress, root, offset);
    free(machine.stack.items);
    free(machine.memo.items);
    free(machine.marks.items);
    return status;
}
