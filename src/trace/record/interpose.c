/*
 * Catches the calls that register memory, however a program finds them.
 *
 * A program that links a function gets the one of the same name here. A program that looks it up with dlsym, dlvsym or
 * cuGetProcAddress gets a wrapper around whatever the look-up found.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <string.h>

#include "recorder.h"

#define EXPORTED __attribute__((visibility("default")))

enum shape {
	MR, MR_IOVA, MR_DMABUF, MR_EX, MR_CHANGE, MR_END, UMEM, UMEM_EX, UMEM_END,
	/* The rest are CUDA's. */
	HOST_RANGE, HOST_ALLOC, HOST_ALLOC_PLAIN, HOST_END, FINDER,
};

#define FUNCTIONS(X) \
	X(ibv_reg_mr, REG, MR) \
	X(ibv_reg_mr_iova, REG, MR_IOVA) \
	X(ibv_reg_mr_iova2, REG, MR_IOVA) \
	X(ibv_reg_dmabuf_mr, REG, MR_DMABUF) \
	X(ibv_reg_mr_ex, REG, MR_EX) \
	X(ibv_rereg_mr, REREG, MR_CHANGE) \
	X(ibv_dereg_mr, DEREG, MR_END) \
	X(mlx5dv_reg_dmabuf_mr, REG, MR_DMABUF) \
	X(mlx5dv_devx_umem_reg, REG, UMEM) \
	X(mlx5dv_devx_umem_reg_ex, REG, UMEM_EX) \
	X(mlx5dv_devx_umem_dereg, DEREG, UMEM_END) \
	X(cuMemHostRegister, REG, HOST_RANGE) \
	X(cuMemHostRegister_v2, REG, HOST_RANGE) \
	X(cuMemHostUnregister, DEREG, HOST_END) \
	X(cuMemHostAlloc, REG, HOST_ALLOC) \
	X(cuMemAllocHost_v2, REG, HOST_ALLOC_PLAIN) \
	X(cuMemFreeHost, DEREG, HOST_END) \
	X(cuGetProcAddress, 0, FINDER) \
	X(cuGetProcAddress_v2, 0, FINDER)

/* How the arguments of ibv_reg_mr_ex and mlx5dv_devx_umem_reg_ex begin. Older headers lack both. */
struct mr_request { size_t length; int access; uint64_t given, iova; void *address; };
struct umem_request { void *address; size_t length; uint32_t access; };
enum { ADDRESS_IS_GIVEN = 1 << 1, FILE_IS_GIVEN = 1 << 2, CUDA_NOT_INITIALIZED = 3 };
/* These two values of `access` are this library's own. src/trace/diagnosis.rs knows them too. */
#define SAME_ACCESS UINT32_MAX
#define DMABUF (1u << 31)

static const char *name_of(const struct ibv_context *context) { return context->device->name; }

void describe(const struct function *function, const word *in, struct call *call)
{
	const struct ibv_pd *pd = (void *)in[0];
	const struct ibv_mr *mr = (void *)in[0];
	const struct mr_request *of_mr = (void *)in[1];
	const struct umem_request *of_umem = (void *)in[1];

#define IS(device_, address_, length_, access_) \
	call->device = device_, call->address = (word)(address_), call->length = length_, call->access = access_; \
	break

	call->handle = function->op == REG ? 0 : in[0];
	switch (function->shape) {
	case MR: IS(name_of(pd->context), in[1], in[2], in[3]);
	case MR_IOVA: IS(name_of(pd->context), in[1], in[2], in[4]);
	case MR_DMABUF: IS(name_of(pd->context), in[3], in[2], in[5] | DMABUF);
	case MR_EX: IS(name_of(pd->context), of_mr->given & ADDRESS_IS_GIVEN ? (word)of_mr->address : of_mr->iova,
		       of_mr->length, of_mr->access | (of_mr->given & FILE_IS_GIVEN ? DMABUF : 0));
	case MR_CHANGE: IS(name_of(mr->context), in[1] & IBV_REREG_MR_CHANGE_TRANSLATION ? in[3] : (word)mr->addr,
			   in[1] & IBV_REREG_MR_CHANGE_TRANSLATION ? in[4] : mr->length,
			   in[1] & IBV_REREG_MR_CHANGE_ACCESS ? in[5] : SAME_ACCESS);
	case MR_END: IS(name_of(mr->context), mr->addr, mr->length, 0);
	case UMEM: IS(name_of((void *)in[0]), in[1], in[2], in[3]);
	case UMEM_EX: IS(name_of((void *)in[0]), of_umem->address, of_umem->length, of_umem->access);
	case UMEM_END: IS("", 0, 0, 0);
	case HOST_RANGE: IS("cuda", in[0], in[1], in[2]);
	case HOST_ALLOC: IS("cuda", 0, in[1], in[2]);
	case HOST_ALLOC_PLAIN: IS("cuda", 0, in[1], 0);
	default: IS("cuda", in[0], 0, 0);
	}
}

static int returns_a_handle(const struct function *function) { return function->op == REG && function->shape < HOST_RANGE; }

uint32_t conclude(const struct function *function, const word *in, word result, struct call *call)
{
	uint32_t cause = errno ? errno : EIO;

	if (returns_a_handle(function))
		return (call->handle = result) ? 0 : cause;
	if ((int)result)
		return (int)result < 0 ? cause : (uint32_t)result;
	if (function->shape == HOST_ALLOC || function->shape == HOST_ALLOC_PLAIN)
		call->address = *(word *)in[0];
	if (function->op == REG)
		call->handle = call->address;
	return 0;
}

/* A function can be found at several addresses: in two copies of a library, or in two versions. */
#define SLOTS 4

struct wrapped {
	struct function function;
	/* Slot 0 is for programs that link the function. The others are for look-ups. */
	entry wrappers[1 + SLOTS], real[1 + SLOTS];
};

static void *(*libc_dlsym)(void *, const char *);
static void *(*next_dlsym)(void *, const char *);
static void *(*next_dlvsym)(void *, const char *, const char *);
static void *wrap(const char *name, const char *suffix, void *found);

/*
 * What follows `start` in `text`, or NULL if it does not begin so. A sanitizer calls dlsym while its own string functions
 * do not work yet, so nothing on the way through dlsym calls libc.
 */
static const char *after(const char *text, const char *start)
{
	for (; text && *start; text++, start++)
		if (*text != *start)
			return NULL;
	return text;
}

static int is_same(const char *a, const char *b) { return after(a, b) && after(b, a); }

/* glibc relocates these addresses on most architectures, but not where the section is read-only. */
static const void *table(const struct link_map *module, int64_t tag)
{
	for (const ElfW(Dyn) *item = module->l_ld; item && item->d_tag != DT_NULL; item++)
		if (item->d_tag == tag)
			return (void *)(item->d_un.d_ptr + (item->d_un.d_ptr < module->l_addr ? module->l_addr : 0));
	return NULL;
}

static int is_libc(const struct link_map *module)
{
	for (const char *rest = module->l_name; *rest; rest++)
		if (after(rest, "/libc.so") || after(rest, "/libdl.so"))
			return 1;
	return 0;
}

/* This library hides dlsym, and so cannot use dlsym to find it. It reads libc's own table of symbols instead. */
static void *dlsym_in(const struct link_map *module)
{
	const uint32_t hash_of_dlsym = 0x0f4dc4ae, *hashes = table(module, DT_GNU_HASH);
	const ElfW(Sym) *symbols = table(module, DT_SYMTAB);
	const char *names = table(module, DT_STRTAB);
	const uint32_t *buckets = hashes + 4 + hashes[2] * (sizeof(word) / 4), *chain = buckets + hashes[0];

	for (uint32_t at = buckets[hash_of_dlsym % hashes[0]]; at; at = chain[at - hashes[1]] & 1 ? 0 : at + 1)
		if (symbols[at].st_shndx != SHN_UNDEF && is_same(names + symbols[at].st_name, "dlsym"))
			return (void *)(module->l_addr + symbols[at].st_value);
	return NULL;
}

/* Another library's constructor may get here before this one's has run. */
static void find_the_look_ups(void)
{
	if (__atomic_load_n(&next_dlvsym, __ATOMIC_ACQUIRE))
		return;
	for (const struct link_map *module = _r_debug.r_map; module && !libc_dlsym; module = module->l_next)
		if (is_libc(module))
			libc_dlsym = dlsym_in(module);
	next_dlsym = libc_dlsym(RTLD_NEXT, "dlsym");
	__atomic_store_n(&next_dlvsym, libc_dlsym(RTLD_NEXT, "dlvsym"), __ATOMIC_RELEASE);
}

__attribute__((constructor)) static void start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_recording);
}

struct nth_module { int skip; char name[PATH_MAX]; };

static int name_nth_module(struct dl_phdr_info *module, size_t size, void *data)
{
	struct nth_module *nth = data;

	(void)size;
	return nth->skip-- == 0 && strncpy(nth->name, module->dlpi_name, PATH_MAX - 1);
}

/* A module that was loaded with RTLD_LOCAL brings libraries that RTLD_NEXT cannot see, so every module is asked. */
static entry find_real(struct wrapped *own)
{
	struct nth_module nth = {0};
	int own_errno = errno;
	entry found;

	find_the_look_ups();
	found = libc_dlsym(RTLD_NEXT, own->function.name);
	for (int at = 1; !found && (nth.skip = at, dl_iterate_phdr(name_nth_module, &nth)); at++) {
		void *module = dlopen(nth.name, RTLD_LAZY | RTLD_NOLOAD);
		Dl_info home;

		found = module ? libc_dlsym(module, own->function.name) : NULL;
		if (found == own->wrappers[0])
			found = NULL;
		/* This reference is kept, so that the function cannot be unloaded. */
		if (found && dladdr(found, &home))
			dlopen(home.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
		if (module)
			dlclose(module);
	}
	errno = own_errno;
	return own->real[0] = found;
}

static word enter(struct wrapped *own, int slot, const word *in, void *caller)
{
	const struct function *function = &own->function;
	entry real = own->real[slot] ? own->real[slot] : find_real(own);
	word result;

	/* A weak reference finds this library's function even where no other library has one. */
	if (!real) {
		errno = EOPNOTSUPP;
		return returns_a_handle(function) ? 0 : function->shape < HOST_RANGE ? EOPNOTSUPP : CUDA_NOT_INITIALIZED;
	}
	start();
	if (function->op)
		return traced(function, real, in, caller);
	/* cuGetProcAddress is given a name without its version. */
	result = real(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
	if ((int)result == 0)
		*(void **)in[1] = wrap((char *)in[0], "_v2", *(void **)in[1]);
	return result;
}

#define WRAPPER(name, slot) \
	static word name##_##slot(word a, word b, word c, word d, word e, word f, word g) \
	{ \
		return enter(&wrapped_##name, slot, (word[]){a, b, c, d, e, f, g}, __builtin_return_address(0)); \
	}

/* The exported name is given to the assembler alone, because the header declares it with its real type. */
#define DEFINE(name, op, shape) \
	static struct wrapped wrapped_##name; \
	WRAPPER(name, 0) WRAPPER(name, 1) WRAPPER(name, 2) WRAPPER(name, 3) WRAPPER(name, 4) \
	static struct wrapped wrapped_##name = {{#name, op, shape}, {name##_0, name##_1, name##_2, name##_3, name##_4}, {0}}; \
	EXPORTED __typeof__(name##_0) exported_##name __asm__(#name) __attribute__((alias(#name "_0")));
FUNCTIONS(DEFINE)

#define LIST(name, op, shape) &wrapped_##name,
static struct wrapped *const all[] = {FUNCTIONS(LIST) NULL};

/* The function that is called `name` followed by `suffix`, or else just `name`. */
static struct wrapped *named(const char *name, const char *suffix)
{
	struct wrapped *plain = NULL;

	for (struct wrapped *const *own = all; *own; own++) {
		const char *rest = after((*own)->function.name, name);

		if (rest && is_same(rest, suffix))
			return *own;
		if (rest && !*rest)
			plain = *own;
	}
	return plain;
}

static void *wrap(const char *name, const char *suffix, void *found)
{
	struct wrapped *own = named(name, suffix);

	if (!own || !found)
		return found;
	/* A program that asks whether the function exists must not be told yes because of this library. */
	if (found == own->wrappers[0]) {
		/* The second search fails, and so leaves a message for dlerror. */
		return own->real[0] || find_real(own) || libc_dlsym(RTLD_NEXT, name) ? found : NULL;
	}
	for (int slot = 1; slot <= SLOTS; slot++) {
		entry taken = NULL;

		if (__atomic_compare_exchange_n(&own->real[slot], &taken, found, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) ||
		    taken == found)
			return own->wrappers[slot];
	}
	return found;
}

/* Whether a look-up may find a traced function. With RTLD_NEXT, the caller is a wrapper itself. */
static int is_of_interest(void *handle, const char *name)
{
	find_the_look_ups();
	return handle != RTLD_NEXT && named(name, "");
}

/* These two end in a tail call, because the real functions search differently for each caller. */
EXPORTED void *dlsym(void *handle, const char *name)
{
	void *found = is_of_interest(handle, name) ? next_dlsym(handle, name) : NULL;

	if (found)
		return wrap(name, "", found);
	return next_dlsym(handle, name);
}

EXPORTED void *dlvsym(void *handle, const char *name, const char *version)
{
	void *found = is_of_interest(handle, name) ? next_dlvsym(handle, name, version) : NULL;

	/* The functions of IBVERBS_1.0 take other structures. */
	if (found && strcmp(version, "IBVERBS_1.0"))
		return wrap(name, "", found);
	return next_dlvsym(handle, name, version);
}
