/*
 * A libcuda.so.1 with two GPUs, which is as strict as the real one about contexts, overlaps and alignment.
 * FAIL_INIT and FAIL_REGISTER give the codes that those calls return. With NO_DMABUF it is the proprietary module.
 * With TRACE it says when a context is made, and what it still holds at the end.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_DEVICE = 101, INVALID_CONTEXT = 201,
       ALREADY_REGISTERED = 712, NOT_REGISTERED, NOT_SUPPORTED = 801 };
#define MEMORY (1UL << 30)
#define MOST 4096

static int started, retained[2];
static __thread int *current;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range { uintptr_t start, end; } host[MOST], device[MOST];

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static int has_context(void) { return current && *current; }

static struct range *overlapping(struct range *all, uintptr_t start, uintptr_t end)
{
	for (int i = 0; i < MOST; i++)
		if (all[i].start < end && start < all[i].end)
			return &all[i];
	return NULL;
}

static int add(struct range *all, uintptr_t start, size_t length)
{
	int result = OUT_OF_MEMORY;

	pthread_mutex_lock(&lock);
	if (overlapping(all, start, start + length))
		result = ALREADY_REGISTERED;
	for (int i = 0; i < MOST && result == OUT_OF_MEMORY; i++)
		if (!all[i].end)
			all[i] = (struct range){start, start + length}, result = 0;
	pthread_mutex_unlock(&lock);
	return result;
}

static int drop(struct range *all, uintptr_t start)
{
	pthread_mutex_lock(&lock);
	struct range *found = overlapping(all, start, start + 1);
	int known = found && found->start == start;

	if (known)
		*found = (struct range){0};
	pthread_mutex_unlock(&lock);
	return known ? 0 : NOT_REGISTERED;
}

__attribute__((destructor)) static void report(void)
{
	if (getenv("TRACE") && (overlapping(host, 0, -1) || overlapping(device, 0, -1) || retained[0] || retained[1]))
		fputs("cuda: leaked\n", stderr);
}

int cuInit(unsigned flags) { return started = 1, setting("FAIL_INIT"); }
int cuDeviceGetCount(int *count) { return *count = 2, started ? 0 : NOT_INITIALIZED; }
int cuDeviceGet(int *gpu, int number) { return *gpu = number, number < 2 ? 0 : INVALID_DEVICE; }
int cuDeviceGetName(char *text, int length, int gpu) { return snprintf(text, length, "Stand-in %d", gpu), 0; }
int cuDeviceGetPCIBusId(char *text, int length, int gpu) { return snprintf(text, length, "0000:%dA:00.0", gpu + 1), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int gpu) { return *bytes = MEMORY, 0; }
int cuDevicePrimaryCtxRelease_v2(int gpu) { return __atomic_sub_fetch(&retained[gpu], 1, __ATOMIC_SEQ_CST), 0; }
int cuCtxSetCurrent(int *context) { return current = context, 0; }

int cuDeviceGetAttribute(int *value, int attribute, int gpu)
{
	*value = attribute == 100 ? !!getenv("HOST_PAGE_TABLES") : attribute != 124 || !getenv("NO_DMABUF");
	return attribute == 99 || attribute == 100 || attribute == 116 || attribute == 124 ? 0 : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(int **context, int gpu)
{
	if (!__atomic_fetch_add(&retained[gpu], 1, __ATOMIC_SEQ_CST) && getenv("TRACE"))
		fprintf(stderr, "cuda: context on %d\n", gpu);
	*context = &retained[gpu];
	return 0;
}

int cuMemHostRegister_v2(char *start, size_t length, unsigned flags)
{
	size_t into_page = (uintptr_t)start % getpagesize();

	if (!has_context())
		return INVALID_CONTEXT;
	if (setting("FAIL_REGISTER"))
		return setting("FAIL_REGISTER");
	/* Pinning faults the pages in. */
	if (madvise(start - into_page, length + into_page, MADV_POPULATE_WRITE))
		return INVALID_VALUE;
	return add(host, (uintptr_t)start, length);
}

int cuMemHostUnregister(void *start) { return has_context() ? drop(host, (uintptr_t)start) : INVALID_CONTEXT; }

int cuMemHostAlloc(void **start, size_t length, unsigned flags)
{
	*start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return cuMemHostRegister_v2(*start, length, flags);
}

int cuMemFreeHost(void *start) { return cuMemHostUnregister(start); }

/* Like the real one, it gives the newest version of a function, and never a preloaded library's. */
int cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags, int *status)
{
	void *own = dlopen("libcuda.so.1", RTLD_NOW);
	void *(*search)(void *, const char *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym");
	char newer[64];

	snprintf(newer, sizeof(newer), "%s_v2", name);
	*found = search(own, newer) ? search(own, newer) : search(own, name);
	return *found ? 0 : INVALID_VALUE;
}

/* The CPU crashes if it touches it. */
int cuMemAlloc_v2(uintptr_t *address, size_t length)
{
	if (!has_context())
		return INVALID_CONTEXT;
	if (length > MEMORY)
		return OUT_OF_MEMORY;
	*address = (uintptr_t)mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return add(device, *address, length);
}

int cuMemFree_v2(uintptr_t address) { return has_context() ? drop(device, address) : INVALID_CONTEXT; }

int cuPointerGetAttribute(unsigned *type, int attribute, uintptr_t address)
{
	*type = 2;
	return attribute == 2 && overlapping(device, address, address + 1) ? 0 : INVALID_VALUE;
}

int cuMemGetHandleForAddressRange(int *file, uintptr_t address, size_t length, int type, uint64_t flags)
{
	struct range *allocation = overlapping(device, address, address + 1);

	if (!has_context())
		return INVALID_CONTEXT;
	if (getenv("NO_DMABUF"))
		return NOT_SUPPORTED;
	if (type != 1 || (address | length) % getpagesize() || !allocation || address + length > allocation->end)
		return INVALID_VALUE;
	*file = memfd_create("dmabuf", MFD_CLOEXEC);
	return ftruncate(*file, length) ? INVALID_VALUE : 0;
}
