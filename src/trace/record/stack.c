/*
 * Unwinds the calling thread's stack, from the tables that compilers write for exceptions (.eh_frame).
 *
 * glibc's backtrace loads a library, takes the loader's lock, and reads each table again at every call. Here a return
 * address is looked up once, and its rules are kept. The kernel checks each page before it is read, so a wrong table or a
 * coroutine's stack only ends the list early.
 */
#include "recorder.h"

/* DWARF's numbers for the registers. Above its 48 bits of address, a return address on aarch64 may have a signature. */
#ifdef __x86_64__
enum { FP = 6, SP = 7, RETURN_ADDRESS = 16, ADDRESS_BITS = 63 };
#else
enum { FP = 29, RETURN_ADDRESS = 30, SP = 31, ADDRESS_BITS = 48 };
#endif

/* A rule gives a value as a base plus an offset or, with STORED, as what is stored at that address. */
enum { UNKNOWN, FROM_SP, FROM_FP, FROM_CFA, STORED };
struct rule { unsigned how : 3; int offset : 29; };

/* How to find the caller's registers. CFA is DWARF's name for its stack pointer. */
union rules {
	struct { struct rule cfa, fp, pc; };
	uint64_t words[2];
};

/* Threads write these without a lock. The key is mixed with the rules, so a half-written entry matches nothing. */
static struct { uint64_t check, words[2]; } known_rules[4096];

struct reader {
	word at, checked_page;
	int has_failed;
};

/* With a request that does not exist, this system call changes nothing. It reads the address before it says so. */
static int can_read(struct reader *reader, word address)
{
	if (address / SMALLEST_PAGE + 1 == reader->checked_page)
		return 1;
	if (KERNEL(rt_sigprocmask, -1, address & -8, NULL, 8) != -1 || errno != EINVAL)
		return reader->has_failed = 1, 0;
	return reader->checked_page = address / SMALLEST_PAGE + 1, 1;
}

int is_readable(word address) { return can_read(&(struct reader){0}, address); }

static word number(struct reader *reader, int bytes)
{
	word value = 0;

	for (int at = 0; at < bytes && !reader->has_failed && can_read(reader, reader->at); at++)
		value |= (word) * (uint8_t *)reader->at++ << 8 * at;
	return value;
}

static int32_t int_at(struct reader *reader, word address) { return reader->at = address, number(reader, 4); }

/* A number in LEB128. */
static intptr_t varying(struct reader *reader, int is_signed)
{
	word value = 0, byte = 0x80, shift = 0;

	for (; byte & 0x80 && shift < 56; shift += 7)
		value |= ((byte = number(reader, 1)) & 0x7f) << shift;
	return is_signed && byte & 0x40 ? value - ((word)1 << shift) : value;
}

static int width_of(int encoding) { return (encoding & 7) == 3 ? 4 : (encoding & 7) == 2 ? 2 : 8; }

static unsigned base_of(word dwarf_register) { return dwarf_register == SP ? FROM_SP : dwarf_register == FP ? FROM_FP : UNKNOWN; }

/* Only "register plus offset" is understood, with or without a dereference. Signal frames and realigned stacks use those. */
static struct rule expression(struct reader *reader, unsigned stored)
{
	enum { DEREFERENCE = 0x06, REGISTER_0 = 0x70 };
	word length = varying(reader, 0), end = reader->at + length;
	struct rule rule = {.how = base_of(number(reader, 1) - REGISTER_0)};

	rule.offset = varying(reader, 1);
	if (!stored && reader->at + 1 == end && number(reader, 1) == DEREFERENCE)
		stored = STORED;
	rule.how = rule.how && reader->at == end ? rule.how | stored : UNKNOWN;
	reader->at = end;
	return rule;
}

/* The state of a table's instructions, which build the rules for one address after another. */
struct machine {
	union rules rules, first, remembered[4];
	size_t depth;
	word address, code_step;
	intptr_t data_step;
};

static struct rule *rule_of(union rules *rules, word dwarf_register, struct rule *ignored)
{
	return dwarf_register == FP ? &rules->fp : dwarf_register == RETURN_ADDRESS ? &rules->pc : ignored;
}

/* The codes are DWARF's DW_CFA_ ones. */
static void run(struct machine *machine, struct reader *reader, word end, word wanted)
{
	union rules *rules = &machine->rules;
	struct rule ignored = {0}, *rule;

	while (reader->at < end && machine->address <= wanted && !reader->has_failed) {
		word code = number(reader, 1), operand = code & 0x3f;

		if (code >= 0x40)
			code &= 0xc0;
		else if ((code >= 0x05 && code <= 0x09) || code == 0x0c || code == 0x0d || code == 0x10 || code == 0x11)
			operand = varying(reader, 0);
		rule = rule_of(rules, operand, &ignored);
		switch (code) {
		case 0x00: case 0x2d: /* nop, negate_ra_state */
			break;
		case 0x02: case 0x03: case 0x04: /* advance_loc1, 2 and 4 */
			operand = number(reader, 1 << (code - 2));
			/* fall through */
		case 0x40: /* advance_loc */
			machine->address += operand * machine->code_step;
			break;
		case 0x80: case 0x05: case 0x11: /* offset, offset_extended and its signed form */
			*rule = (struct rule){FROM_CFA | STORED, varying(reader, code == 0x11) * machine->data_step};
			break;
		case 0xc0: case 0x06: case 0x08: /* restore, restore_extended, same_value */
			*rule = *rule_of(&machine->first, operand, &ignored);
			break;
		case 0x09: /* register */
			varying(reader, 0);
			/* fall through */
		case 0x07: /* undefined */
			rule->how = UNKNOWN;
			break;
		case 0x0a: /* remember_state */
			machine->remembered[machine->depth++ % COUNT(machine->remembered)] = *rules;
			break;
		case 0x0b: /* restore_state */
			*rules = machine->remembered[--machine->depth % COUNT(machine->remembered)];
			break;
		case 0x0c: case 0x0d: case 0x0e: /* def_cfa, def_cfa_register, def_cfa_offset */
			if (code != 0x0e)
				rules->cfa.how = base_of(operand);
			if (code != 0x0d)
				rules->cfa.offset = varying(reader, 0);
			break;
		case 0x0f: /* def_cfa_expression */
			rules->cfa = expression(reader, 0);
			break;
		case 0x10: /* expression */
			*rule = expression(reader, STORED);
			break;
		case 0x2e: /* GNU_args_size */
			varying(reader, 0);
			break;
		default:
			reader->has_failed = 1;
		}
	}
}

/* Reads and runs what the entries of many functions share (a CIE). Returns the width of their addresses. */
static int run_shared_part(struct machine *machine, struct reader *reader, word start)
{
	word end = start + 4 + int_at(reader, start), letters = 0, letter, length, instructions;
	int width = 8;

	reader->at += 5;
	for (int at = 0; (letter = number(reader, 1)) && at < 8; at++)
		letters |= letter << 8 * at;
	machine->code_step = varying(reader, 0);
	machine->data_step = varying(reader, 1);
	reader->has_failed |= varying(reader, 0) != RETURN_ADDRESS || (char)letters != 'z';
	length = varying(reader, 0);
	instructions = reader->at + length;
	while ((letter = (letters >>= 8) & 0xff) == 'R' || letter == 'P' || letter == 'L') {
		int own_width = width_of(number(reader, 1));

		if (letter == 'R')
			width = own_width;
		reader->at += letter == 'P' ? own_width : 0;
	}
	reader->at = instructions;
	machine->rules.fp.how = FROM_FP;
	machine->first = machine->rules;
	run(machine, reader, end, UINTPTR_MAX);
	machine->first = machine->rules;
	return width;
}

/*
 * With PYTHONPERFSUPPORT, each Python function is called through a few instructions that Python makes at run time. They
 * have no table, so they are known by how they end.
 */
static union rules of_pythons_trampoline(struct reader *reader, word return_address)
{
	const struct rule cfa = {FROM_SP, 16}, same = {FROM_FP, 0}, lower = {FROM_CFA | STORED, -16}, upper = {FROM_CFA | STORED, -8};
	uint32_t code = int_at(reader, return_address);

	/* On x86-64, "add $8, %rsp" or "pop %rbp; ret". On aarch64, "ldp x29, x30, [sp], 16". */
	if (code == 0x08c48348)
		return (union rules){.cfa = cfa, .fp = same, .pc = upper};
	if ((code & 0xffff) == 0xc35d || code == 0xa8c17bfd)
		return (union rules){.cfa = cfa, .fp = lower, .pc = upper};
	return (union rules){0};
}

/* The rules are all UNKNOWN if the address has none. */
__attribute__((noinline)) static union rules look_up(word address)
{
	/* The version and the encodings that every linker writes at the start of .eh_frame_hdr. */
	const int32_t usual_start = 0x3b031b01;
	const struct module *module = module_at(address);
	word table = module ? module->unwind_table : 0, low = 0, high, start, own_part, length;
	struct machine machine = {0};
	struct reader reader = {0};
	int width;

	if (!module)
		return of_pythons_trampoline(&reader, address + 1);
	if (!table || int_at(&reader, table) != usual_start)
		return machine.rules;
	for (high = (uint32_t)int_at(&reader, table + 8); low + 1 < high;) {
		word middle = (low + high) / 2;

		*(table + int_at(&reader, table + 12 + 8 * middle) <= address ? &low : &high) = middle;
	}
	start = table + int_at(&reader, table + 12 + 8 * low);
	own_part = table + int_at(&reader, table + 16 + 8 * low);
	width = run_shared_part(&machine, &reader, own_part + 4 - int_at(&reader, own_part + 4));
	reader.at = own_part + 8 + width;
	reader.has_failed |= address - start >= number(&reader, width);
	length = varying(&reader, 0);
	length += reader.at - own_part;
	high = own_part + 4 + int_at(&reader, own_part);
	reader.at = own_part + length;
	machine.address = start;
	run(&machine, &reader, high, address);
	return reader.has_failed ? (union rules){0} : machine.rules;
}

static union rules rules_at(word address)
{
	uint64_t key = mix(address, unloads << 48);
	volatile __typeof__(*known_rules) *known = &known_rules[key % COUNT(known_rules)];
	union rules rules = {.words = {known->words[0], known->words[1]}};

	if (known->check != mix(mix(key, rules.words[0]), rules.words[1])) {
		rules = look_up(address);
		known->words[0] = rules.words[0];
		known->words[1] = rules.words[1];
		known->check = mix(mix(key, rules.words[0]), rules.words[1]);
	}
	return rules;
}

/* Gives 0 for a value that cannot be found. */
static word apply(struct rule rule, const word *bases, struct reader *stack)
{
	word base = bases[rule.how % STORED], value = base + rule.offset;

	if (!base || !(rule.how & STORED))
		return base ? value : 0;
	return value % sizeof(word) == 0 && can_read(stack, value) ? *(word *)value : 0;
}

int unwind(struct registers frame, word *frames, int most)
{
	struct reader stack = {.checked_page = frame.sp / SMALLEST_PAGE + 1};
	int depth = 0;

	while ((frames[depth] = frame.pc & (((word)1 << ADDRESS_BITS) - 1)) && ++depth < most) {
		/* The return address itself may already be in the next function. */
		union rules rules = rules_at(frames[depth - 1] - 1);
		word bases[] = {[FROM_SP] = frame.sp, [FROM_FP] = frame.fp, [FROM_CFA] = 0};

		frame.sp = bases[FROM_CFA] = apply(rules.cfa, bases, &stack);
		frame.fp = apply(rules.fp, bases, &stack);
		frame.pc = apply(rules.pc, bases, &stack);
	}
	return depth;
}

void add_frame(struct text *text, word return_address)
{
	const struct module *module = module_at(return_address - 1);
	/* The loader frees a name when it unloads its library. Code that was made at run time has none. */
	struct reader name = {.at = (word)(module ? module->name : "")};
	word offset = return_address - (module ? module->base : 0);
	char letter;

	do
		add_letter(text, letter = number(&name, 1));
	while (letter);
	for (int shift = 44; shift >= 0; shift -= 4)
		add_letter(text, "0123456789abcdef"[offset >> shift & 15]);
	add_letter(text, 0);
}
