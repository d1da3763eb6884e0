/*
 * The reference that mrbench's own overhead is measured against: clock, call, clock, and no more.
 *
 *   bare DEVICE MODE BYTES CALLS
 *
 * DEVICE is a verbs device, io_uring or cuda; MODE is plain, odp, contiguous or shm.
 * Set ATTACHED to map shm anew before each call, and FIXED_LAYOUT under the counted clock.
 * Prints the median nanoseconds of registration and of deregistration.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define HUGE_PAGE (2UL << 20)
#define FILLER (32UL << 20)
#define URING_BUFFER (1UL << 30)

#define TIMED(out, call)                                                                   \
	do {                                                                               \
		struct timespec start, end;                                                \
		clock_gettime(CLOCK_MONOTONIC, &start);                                    \
		call;                                                                      \
		clock_gettime(CLOCK_MONOTONIC, &end);                                      \
		out = (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec; \
	} while (0)

static void need(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(1);
	}
}

/* -1 unless the buffer is shared. */
static int shared = -1;
/*
 * Like mrbench's, the last buffer made is the process's lowest mapping, and lies just below the others. Elsewhere ODP
 * takes 1% longer to find it, and attaching may need one more page table.
 */
static uintptr_t next_address = (1UL << 44) + (512UL << 20);

static void map_at(char *buffer, size_t length, int huge, int file)
{
	int kind = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;

	need(!munmap(buffer, length), "munmap");
	need(mmap(buffer, length, PROT_READ | PROT_WRITE, kind | MAP_FIXED_NOREPLACE, file, 0) == buffer, "mmap");
	need(!madvise(buffer, length, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE), "madvise");
}

static char *touched_buffer(size_t size, int huge, int backwards, int file)
{
	size_t page = huge ? HUGE_PAGE : (size_t)getpagesize();
	size_t length = (size + page - 1) / page * page;
	char *buffer = (char *)(next_address -= (length / HUGE_PAGE + 2) * HUGE_PAGE);

	need(file < 0 || !ftruncate(file, length), "ftruncate");
	map_at(buffer, length, huge, file);
	for (size_t run = 0, runs = (length + HUGE_PAGE - 1) / HUGE_PAGE; run < runs; run++) {
		size_t start = (backwards ? runs - 1 - run : run) * HUGE_PAGE;

		for (size_t at = start; at < start + HUGE_PAGE && at < length; at += getpagesize())
			buffer[at] = 1;
	}
	return buffer;
}

/* The physical layout that mrbench gives a buffer under the counted clock; see docs/method.md. */
static char *fixed_layout_buffer(size_t size, int huge)
{
	touched_buffer(FILLER, 0, 0, -1);
	touched_buffer(8 * HUGE_PAGE, 1, 0, -1);
	return touched_buffer(size, huge, 1, shared);
}

static void attach_if_asked(char *buffer, size_t size)
{
	if (shared >= 0 && getenv("ATTACHED"))
		map_at(buffer, size, 0, shared);
}

/* The pause that mrbench makes before a call under the counted clock, which ends just after a timer tick. */
static void pause_if_counted(void)
{
	static int ends[2];
	struct timeval timeout = {.tv_usec = 40000};
	char byte;

	if (!getenv("FIXED_LAYOUT"))
		return;
	if (!ends[0]) {
		need(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), "socketpair");
		need(!setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), "setsockopt");
	}
	recv(ends[0], &byte, 1, 0);
}

static void time_verbs(const char *name, char *buffer, size_t size, int odp, int calls, long *reg, long *dereg)
{
	struct ibv_device **device = ibv_get_device_list(NULL);
	int access = IBV_ACCESS_LOCAL_WRITE | (odp ? IBV_ACCESS_ON_DEMAND : 0), error;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;

	while (device && *device && strcmp(ibv_get_device_name(*device), name))
		device++;
	need(device && *device && (context = ibv_open_device(*device)) && (pd = ibv_alloc_pd(context)), name);
	for (int i = 0; i <= calls; i++) {
		attach_if_asked(buffer, size);
		pause_if_counted();
		TIMED(reg[i], mr = ibv_reg_mr(pd, buffer, size, access));
		need(mr != NULL, "ibv_reg_mr");
		pause_if_counted();
		TIMED(dereg[i], error = ibv_dereg_mr(mr));
		need(!error, "ibv_dereg_mr");
	}
}

static void time_uring(char *buffer, size_t size, int calls, long *reg, long *dereg)
{
	struct io_uring_params params = {0};
	int ring = syscall(SYS_io_uring_setup, 1, &params);
	size_t count = (size + URING_BUFFER - 1) / URING_BUFFER;
	struct iovec *pieces = calloc(count, sizeof *pieces);
	long error;

	need(ring >= 0 && pieces, "io_uring_setup");
	for (size_t i = 0; i < count; i++)
		pieces[i] = (struct iovec){buffer + i * URING_BUFFER, i + 1 < count ? URING_BUFFER : size - i * URING_BUFFER};
	for (int i = 0; i <= calls; i++) {
		attach_if_asked(buffer, size);
		TIMED(reg[i], error = syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, pieces, count));
		need(!error, "IORING_REGISTER_BUFFERS");
		TIMED(dereg[i], error = syscall(SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, NULL, 0));
		need(!error, "IORING_UNREGISTER_BUFFERS");
	}
}

static void time_cuda(char *buffer, size_t size, int calls, long *reg, long *dereg)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;

	need(driver != NULL, "libcuda.so.1");
	int (*init)(unsigned) = dlsym(driver, "cuInit");
	int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
	int (*use)(void *) = dlsym(driver, "cuCtxSetCurrent");
	int (*pin)(void *, size_t, unsigned) = dlsym(driver, "cuMemHostRegister_v2");
	int (*unpin)(void *) = dlsym(driver, "cuMemHostUnregister"), error;

	need(!init(0) && !retain(&context, 0) && !use(context), "starting CUDA");
	for (int i = 0; i <= calls; i++) {
		attach_if_asked(buffer, size);
		TIMED(reg[i], error = pin(buffer, size, 0));
		need(!error, "cuMemHostRegister");
		TIMED(dereg[i], error = unpin(buffer));
		need(!error, "cuMemHostUnregister");
	}
}

static int rising(const void *a, const void *b)
{
	return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

/* Leaves out the first call, as mrbench does. */
static long median(long *times, int calls)
{
	qsort(times + 1, calls, sizeof *times, rising);
	return (times[1 + (calls - 1) / 2] + times[1 + calls / 2]) / 2;
}

int main(int argc, char **argv)
{
	if (argc != 5 || atoi(argv[4]) < 1) {
		fputs("usage: bare DEVICE plain|odp|contiguous|shm BYTES CALLS\n", stderr);
		return 2;
	}
	size_t size = strtoull(argv[3], NULL, 0);
	int calls = atoi(argv[4]);
	long *reg = calloc(calls + 1, sizeof *reg), *dereg = calloc(calls + 1, sizeof *dereg);

	need(reg && dereg, "calloc");
	/* Lets the kernel finish tearing down the process before this one. */
	usleep(200000);
	int huge = !strcmp(argv[2], "contiguous");

	if (!strcmp(argv[2], "shm"))
		need((shared = memfd_create("bare", 0)) >= 0, "memfd_create");
	char *buffer = getenv("FIXED_LAYOUT") ? fixed_layout_buffer(size, huge) : touched_buffer(size, huge, 0, shared);

	if (!strcmp(argv[1], "io_uring"))
		time_uring(buffer, size, calls, reg, dereg);
	else if (!strcmp(argv[1], "cuda"))
		time_cuda(buffer, size, calls, reg, dereg);
	else
		time_verbs(argv[1], buffer, size, !strcmp(argv[2], "odp"), calls, reg, dereg);
	printf("%ld %ld\n", median(reg, calls), median(dereg, calls));
	return 0;
}
