/*
 * Redirects the traced functions of each library to stubs, while the library is being loaded.
 *
 * The recorder exports none of those functions. It changes each one's address in its own library's table of symbols. The
 * loader then makes every look-up as it would untraced, whatever the version, scope or copy of the library, and whether
 * for a link or for dlsym. What it finds is a stub for exactly that function.
 */
#include "recorder.h"

#include <link.h>
#include <sys/auxv.h>

#define OLD_VERSION 0x8000
#define OF_LIBRARY(library, tag) ((void *)dynamic(library, tag, 1))

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

/* In the loader's order. Only a thread that is loading a library writes these, and the loader admits one at a time. */
static struct module modules[4096];
static size_t module_count, modules_at_start;
word unloads;
int (*kernels_clock)(clockid_t, struct timespec *);

static const struct link_map *own_library;
/* Where a link_map has the address of its program headers. Their number is two words further on. */
static size_t place_of_headers;
/* A program that is built with -pg has a __gmon_start__ of its own. */
static void (*other_gmon_start)(void);

const struct module *module_at(word address)
{
	for (size_t at = LOAD(&module_count); at--;)
		if (address < LOAD(&modules[at].end) && address >= modules[at].start)
			return &modules[at];
	return NULL;
}

/* dl_iterate_phdr would give the headers too. But it takes a lock, which the child of a fork could inherit. */
static void find_own_library(void)
{
	for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next) {
		const word *fields = (word *)library;

		for (size_t at = 0; library->l_ld == _DYNAMIC && !own_library && at < 128; at++)
			if (fields[at] == (word)&__ehdr_start + __ehdr_start.e_phoff && (uint16_t)fields[at + 2] == __ehdr_start.e_phnum)
				own_library = library, place_of_headers = at;
	}
}

#define HEADERS(library) ((const ElfW(Phdr) *)((word *)library)[place_of_headers])
#define EACH_SEGMENT(part, library) \
	for (const ElfW(Phdr) *part = HEADERS(library); part < HEADERS(library) + (uint16_t)((word *)library)[place_of_headers + 2]; part++)

/* glibc relocates the addresses in the dynamic section, unless that is read-only. */
static word dynamic(const struct link_map *library, int64_t tag, int is_address)
{
	for (const ElfW(Dyn) *item = library->l_ld; item && item->d_tag != DT_NULL; item++)
		if (item->d_tag == tag)
			return item->d_un.d_ptr + (is_address && item->d_un.d_ptr < library->l_addr ? library->l_addr : 0);
	return 0;
}

static void overwrite(const struct link_map *library, word *place, word value)
{
	word page_size = getauxval(AT_PAGESZ), page = (word)place & -page_size;
	int rights = 0, is_protected = 0;

	EACH_SEGMENT(part, library) {
		word start = library->l_addr + part->p_vaddr, end = start + part->p_memsz;

		if (part->p_type == PT_LOAD && (word)place >= start && (word)place < end)
			rights = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);
		if (part->p_type == PT_GNU_RELRO && page >= (start & -page_size) && page < (end & -page_size))
			is_protected = 1;
	}
	if (rights & PROT_WRITE && !is_protected)
		return STORE(place, value);
	/* A page of code stays executable throughout, because a security module might refuse to make it so again. */
	if (KERNEL(mprotect, page, page_size, rights | PROT_WRITE))
		return report_gap(CANNOT_REDIRECT, errno);
	STORE(place, value);
	KERNEL(mprotect, page, page_size, rights & ~PROT_WRITE);
}

struct symbols {
	ElfW(Sym) *all;
	const char *names;
	const uint16_t *versions;
	const uint32_t *gnu_hashes, *old_hashes;
};

static struct symbols symbols_of(const struct link_map *library)
{
	return (struct symbols){OF_LIBRARY(library, DT_SYMTAB), OF_LIBRARY(library, DT_STRTAB), OF_LIBRARY(library, DT_VERSYM),
				OF_LIBRARY(library, DT_GNU_HASH), OF_LIBRARY(library, DT_HASH)};
}

/* Old versions are left alone, because those of IBVERBS_1.0 take other structures. */
static int is_definition(const struct symbols *symbols, uint32_t at, const char *name)
{
	const ElfW(Sym) *symbol = &symbols->all[at];

	return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
	       !(symbols->versions && symbols->versions[at] & OLD_VERSION) && is_same(symbols->names + symbol->st_name, name);
}

static ElfW(Sym) *definition(const struct symbols *symbols, const char *name)
{
	const uint32_t *gnu = symbols->gnu_hashes, *old = symbols->old_hashes;
	uint32_t gnu_hash = 5381, old_hash = 0;

	for (const char *letter = name; *letter; letter++) {
		gnu_hash = gnu_hash * 33 + *letter;
		old_hash = (old_hash << 4) + *letter;
		old_hash = (old_hash ^ (old_hash >> 24 & 0xf0)) & 0x0fffffff;
	}
	if (gnu && gnu[0]) {
		const uint32_t *buckets = gnu + 4 + 2 * gnu[2], *chain = buckets + gnu[0] - gnu[1];

		for (uint32_t at = buckets[gnu_hash % gnu[0]]; at; at = chain[at] & 1 ? 0 : at + 1)
			if (chain[at] >> 1 == gnu_hash >> 1 && is_definition(symbols, at, name))
				return &symbols->all[at];
	} else if (old && old[0]) {
		for (uint32_t at = old[2 + old_hash % old[0]]; at; at = old[2 + old[0] + at])
			if (is_definition(symbols, at, name))
				return &symbols->all[at];
	}
	return NULL;
}

/* The loader has already bound the libraries that it loaded together with the function's own. */
static void rebind(const struct link_map *library, const char *name, word real, word stub)
{
	const int64_t tags[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
	struct symbols symbols = symbols_of(library);

	for (size_t kind = 0; kind < COUNT(tags); kind++) {
		const ElfW(Rela) *bindings = OF_LIBRARY(library, tags[kind][0]);
		size_t count = dynamic(library, tags[kind][1], 0) / sizeof(*bindings);

		/* The first DT_RELACOUNT have no symbol. */
		for (size_t at = kind ? 0 : dynamic(library, DT_RELACOUNT, 0); at < count; at++) {
			word symbol = ELF64_R_SYM(bindings[at].r_info), *place = (word *)(library->l_addr + bindings[at].r_offset);

			if (symbol && (word)place % sizeof(word) == 0 && *place == real &&
			    is_same(symbols.names + symbols.all[symbol].st_name, name))
				overwrite(library, place, stub);
		}
	}
}

/* Returns whether the library has any traced function. */
static int redirect(const struct link_map *library, const struct module *module)
{
	struct symbols symbols = symbols_of(library);
	int has_any = 0;

	for (const struct function *function = functions; function->name; function++) {
		ElfW(Sym) *symbol = definition(&symbols, function->name);
		word real = symbol ? library->l_addr + symbol->st_value : 0, stub;

		has_any |= symbol != NULL;
		if (real < module->start || real >= module->end)
			continue;
		stub = stub_for(function, real);
		overwrite(library, &symbol->st_value, stub - library->l_addr);
		for (const struct link_map *user = _r_debug.r_map; user; user = user->l_next)
			rebind(user, function->name, real, stub);
	}
	return has_any;
}

static void add_module(struct module *module, const struct link_map *library, word identity)
{
	word end = 0;

	*module = (struct module){.start = UINTPTR_MAX, .base = library->l_addr, .identity = identity,
				  .name = *library->l_name ? library->l_name : program};
	EACH_SEGMENT(part, library) {
		word start = library->l_addr + part->p_vaddr;

		if (part->p_type == PT_GNU_EH_FRAME)
			module->unwind_table = start;
		if (part->p_type == PT_LOAD && start < module->start)
			module->start = start;
		if (part->p_type == PT_LOAD && start + part->p_memsz > end)
			end = start + part->p_memsz;
	}
	STORE(&module->end, end);
}

static void forget_module(struct module *module)
{
	if (!module->end)
		return;
	free_stubs_of(module);
	STORE(&module->end, 0);
	STORE(&unloads, unloads + 1);
}

/* The loader adds libraries at the end of its list, so an entry of `modules` that is out of order has been unloaded. */
static void follow_the_loader(void)
{
	size_t known = module_count, next = 0, used = 0;
	int is_past_own = 0;

	for (const struct link_map *library = _r_debug.r_map; library && used < COUNT(modules); library = library->l_next) {
		word identity = mix_text(mix((word)library->l_ld, (word)library->l_name), library->l_name);
		struct module *module;
		int is_new;

		while (next < known && (!modules[next].end || modules[next].identity != identity))
			forget_module(&modules[next++]);
		is_new = next == known;
		module = &modules[is_new ? used : next++];
		used = module - modules + 1;
		if (is_new)
			add_module(module, library, identity);
		/*
		 * A library that was loaded again at its old address looks known, but has a fresh table. The program and the
		 * user's own preloads are left alone: their functions wrap the real ones.
		 */
		if (is_past_own && (is_new || module->has_traced_functions))
			module->has_traced_functions = redirect(library, module);
		is_past_own |= library == own_library;
	}
	while (next < known)
		forget_module(&modules[next++]);
	STORE(&module_count, used);
}

static void find_the_kernels_clock(const struct link_map *library)
{
	struct symbols symbols = symbols_of(library);
	const ElfW(Sym) *symbol = definition(&symbols, "__vdso_clock_gettime") ?: definition(&symbols, "__kernel_clock_gettime");

	if (symbol)
		kernels_clock = (void *)(library->l_addr + symbol->st_value);
}

static void on_load(void);

static void start(void)
{
	static int has_started;

	/* A library that does not use libc may be initialised before libc is. */
	if (has_started || !environ)
		return;
	has_started = 1;
	if (!start_recording())
		return;
	find_own_library();
	if (!own_library)
		return report_gap(CANNOT_REDIRECT, ENOTSUP);
	follow_the_loader();
	modules_at_start = module_count;
	for (const struct link_map *library = _r_debug.r_map; library && !kernels_clock; library = library->l_next)
		find_the_kernels_clock(library);
	for (const struct link_map *library = _r_debug.r_map; library != own_library && !other_gmon_start; library = library->l_next) {
		struct symbols symbols = symbols_of(library);
		ElfW(Sym) *symbol = definition(&symbols, "__gmon_start__");

		if (symbol) {
			other_gmon_start = (void *)(library->l_addr + symbol->st_value);
			overwrite(library, &symbol->st_value, (word)on_load - library->l_addr);
		}
	}
}

/*
 * The start-up code of a library calls __gmon_start__ if there is one, after the loader has bound the library and before
 * its constructors run. Under dlopen the thread then holds the loader's lock, so the list of libraries cannot change.
 */
__attribute__((constructor)) static void on_load(void)
{
	const struct module *caller;
	int own_errno = errno;

	start();
	caller = module_at((word)__builtin_return_address(0));
	if (modules_at_start && (!caller || caller >= modules + modules_at_start))
		follow_the_loader();
	errno = own_errno;
	if (other_gmon_start && caller != &modules[0])
		other_gmon_start();
}

EXPORTED void __gmon_start__(void) __attribute__((alias("on_load")));

/* In a root that lacks this library, the loader would print an error for every program. So it leaves LD_PRELOAD. */
EXPORTED int chroot(const char *root)
{
	int result = KERNEL(chroot, root), own_errno = errno;
	char *rest = variable("LD_PRELOAD=");

	if (result || !own_library || !KERNEL(faccessat, -1, own_library->l_name, R_OK))
		return errno = own_errno, result;
	/* Only the string that the program started with is sure to be writable. It lies just below the program's name. */
	while (rest && (word)rest > (word)&rest && (word)rest < getauxval(AT_EXECFN) && *rest) {
		char *entry = rest;
		int is_own = 0;

		for (; *rest && *rest != ':' && *rest != ' '; rest++)
			is_own |= after(rest, "-${PLATFORM}.so") != NULL;
		while (is_own && entry < rest)
			*entry++ = ':';
		rest += *rest != 0;
	}
	report_gap(NEW_ROOT, 0);
	return errno = own_errno, result;
}
