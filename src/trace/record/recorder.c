/*
 * The library that `mrbench trace` preloads into a program. It only records.
 *
 * All processes share one file, which src/trace/files/raw.rs describes. Each maps a chunk of it at a time and stores its
 * records there, so a record is safe the moment that it is written, whatever then happens to the process.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "recorder.h"

#define CHUNK (256 * 1024)
#define SMALLEST_PAGE 4096
#define MOST_FRAMES 64
#define LONGEST_TEXT 32768
#define KNOWN_SITES 4096
/* A process has this many failures diagnosed at once, and after that one each second. */
#define FREE_DIAGNOSES 32
#define SECOND 1000000000

enum { RECORDING, REACHED_LIMIT, CANNOT_WRITE, PROGRAM_ENDED };

struct header {
	uint64_t version, limit, began, with_stacks;
	uint64_t next_chunk, state, programs, processes;
	char boot_id[64], socket[64];
	uint32_t scratch;
};

/* Text follows it, and then zeros up to `size`. */
struct record {
	uint32_t size, kind, thread, result, faults, access;
	uint64_t start, ns, address, length, handle, site, thread_faults;
};

/* The file, and what mrbench wrote in its header. `shared` is NULL where nothing is recorded. */
static char path[PATH_MAX];
static struct header settings, *shared;

/* These belong to this process, and `lock` guards them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *chunk, text[LONGEST_TEXT];
static size_t used, text_length;
static uint64_t process, known_sites[KNOWN_SITES];
static uint64_t diagnoses, last_diagnosis;

#define THREAD_LOCAL static __thread __attribute__((tls_model("initial-exec")))
THREAD_LOCAL int is_in_a_call;
THREAD_LOCAL uint32_t thread;

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static uint64_t faults_so_far(void)
{
	struct rusage usage = {0};

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

/* These are raw system calls because UCX and libfabric put hooks into libc's mmap. */
static int open_file(const char *name, int flags) { return syscall(SYS_openat, AT_FDCWD, name, flags | O_CLOEXEC); }

static void *map_file(void *at, size_t length, int file, uint64_t offset)
{
	long address = syscall(SYS_mmap, at, length, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0), file, offset);

	return address == -1 ? NULL : (void *)address;
}

/*
 * A store to a mapped file on a full disk would kill the program with SIGBUS. So the kernel makes the first store, by
 * way of getcpu, and returns an error in that case. This overwrites four bytes.
 */
static int can_write(void *at) { return syscall(SYS_getcpu, at, NULL, NULL) == 0; }

static void stop(uint64_t why)
{
	uint64_t recording = RECORDING;

	if (can_write(&shared->scratch))
		__atomic_compare_exchange_n(&shared->state, &recording, why, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	shared = NULL;
}

/* Returns the counter's earlier value. */
static uint64_t add_to(uint64_t *counter, uint64_t amount)
{
	return can_write(&shared->scratch) ? __atomic_fetch_add(counter, amount, __ATOMIC_SEQ_CST) : UINT64_MAX;
}

static void take_next_chunk(void)
{
	uint64_t offset = add_to(&shared->next_chunk, CHUNK);
	int file;

	if (offset == UINT64_MAX || shared->state != RECORDING)
		return stop(CANNOT_WRITE);
	if (offset + CHUNK > settings.limit)
		return stop(REACHED_LIMIT);
	/* No descriptor stays open, because a program may close or reuse those that it does not know. */
	file = open_file(path, O_RDWR);
	chunk = map_file(chunk, CHUNK, file, offset);
	close(file);
	used = 0;
	if (!chunk)
		stop(CANNOT_WRITE);
}

/* Stores the record with `text`, and empties that. */
static void store(struct record record)
{
	size_t length = text_length, size = (sizeof(record) + length + 7) & ~(size_t)7;
	char *at;

	text_length = 0;
	if (shared && (!chunk || used + size > CHUNK))
		take_next_chunk();
	if (!shared)
		return;
	at = chunk + used;
	for (size_t next = used + sizeof(record.size); next < used + size; next = (next | (SMALLEST_PAGE - 1)) + 1)
		if (!can_write(chunk + next))
			return stop(CANNOT_WRITE);
	memcpy(at, &record, sizeof(record));
	memcpy(at + sizeof(record), text, length);
	memset(at + sizeof(record) + length, 0, size - sizeof(record) - length);
	/* The size comes last, so that a reader never sees half of a record. */
	__atomic_store_n((uint32_t *)at, size, __ATOMIC_RELEASE);
	used += size;
}

/* Adds one field to `text`. Each ends with a NUL. */
static void add_field(const char *field)
{
	size_t size = strlen(field) + 1;

	if (text_length + size <= LONGEST_TEXT) {
		memcpy(text + text_length, field, size);
		text_length += size;
	}
}

/* UINT64_MAX if there is no limit, or if CAP_IPC_LOCK lifts it. That only counts in the first user namespace. */
static uint64_t memlock(void)
{
	const ino_t first_namespace = 0xEFFFFFFD;
	struct __user_cap_header_struct request = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct sets[2] = {0};
	struct stat own = {.st_ino = first_namespace};
	struct rlimit limit = {0};

	syscall(SYS_capget, &request, sets);
	stat("/proc/self/ns/user", &own);
	getrlimit(RLIMIT_MEMLOCK, &limit);
	return sets[0].effective & (1 << CAP_IPC_LOCK) && own.st_ino == first_namespace ? UINT64_MAX : limit.rlim_cur;
}

static char program[PATH_MAX];

static void store_process(void)
{
	/* A launcher hands on the variables of the one that started it, so the innermost comes first. */
	static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID",
					    "FLUX_TASK_RANK",       "PMIX_RANK",           "PMI_RANK"};
	const char *rank = getenv("LOCAL_RANK") ? getenv("RANK") : NULL;

	for (size_t at = 0; !rank && at < sizeof(names) / sizeof(*names); at++)
		rank = getenv(names[at]);
	process = add_to(&shared->processes, 1) + 1;
	if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
		snprintf(program, sizeof(program), "%s", program_invocation_name);
	add_field(program);
	add_field(rank ? rank : "");
	store((struct record){.kind = PROCESS, .thread = getpid(), .handle = process, .length = memlock()});
}

static int add_frame(struct dl_phdr_info *module, size_t size, void *frame)
{
	uintptr_t offset = (uintptr_t)frame - module->dlpi_addr;
	char digits[24];

	(void)size;
	for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
		if (part->p_type != PT_LOAD || offset - part->p_vaddr >= part->p_memsz)
			continue;
		if ((uintptr_t)add_frame - module->dlpi_addr - part->p_vaddr >= part->p_memsz) {
			snprintf(digits, sizeof(digits), "%lx", (unsigned long)offset);
			add_field(*module->dlpi_name ? module->dlpi_name : program);
			add_field(digits);
		}
		return 1;
	}
	return 0;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

/* A site is a function, a device and a stack. Calls refer to it by the number that this returns. */
static uint64_t store_site(const struct call *call, void **frames, int depth)
{
	uint64_t site = mix(mix(0, process), (uintptr_t)call->function);

	for (const char *letter = call->device; *letter; letter++)
		site = mix(site, *letter);
	for (int at = 0; at < depth; at++)
		site = mix(site, (uintptr_t)frames[at]);
	if (known_sites[site % KNOWN_SITES] != site) {
		known_sites[site % KNOWN_SITES] = site;
		add_field(call->function);
		add_field(call->device);
		for (int at = 0; at < depth; at++)
			dl_iterate_phdr(add_frame, frames[at]);
		store((struct record){.kind = SITE, .site = site, .handle = process});
	}
	return site;
}

/* Waits while mrbench examines this process, and takes its answer as the text of the record. */
static void ask_why(const struct call *call, uint32_t result)
{
	const struct timeval patience = {.tv_sec = 5};
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	size_t name_length = strlen(settings.socket);
	int length, connection;

	if (++diagnoses > FREE_DIAGNOSES && now() - last_diagnosis < SECOND)
		return;
	last_diagnosis = now();
	memcpy(address.sun_path + 1, settings.socket, name_length);
	length = snprintf(text, LONGEST_TEXT, "%s %u %u %llu %llu %s\n", call->function, result, call->access,
			  (unsigned long long)call->address, (unsigned long long)call->length, call->device);
	connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	if (!connect(connection, (struct sockaddr *)&address, sizeof(address.sun_family) + 1 + name_length) &&
	    send(connection, text, length, MSG_NOSIGNAL) == length) {
		do
			length = recv(connection, text, LONGEST_TEXT, MSG_WAITALL);
		while (length < 0 && errno == EINTR && now() - last_diagnosis < patience.tv_sec * (uint64_t)SECOND);
		text_length = length > 0 ? length : 0;
	}
	close(connection);
}

/* A call that fails for lack of mappings must find its chunk already mapped. */
static void prepare(void)
{
	int cancellation;

	thread = syscall(SYS_gettid);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	if (shared && !process)
		store_process();
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
}

static void finish(const struct call *call, struct record record, void **frames, int depth)
{
	int cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	record.site = store_site(call, frames, depth);
	if (shared && record.result && record.kind != DEREG)
		ask_why(call, record.result);
	store(record);
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
}

word traced(const struct function *function, entry real, const word *in, void *caller)
{
	struct call call = {.function = function->name};
	void *frames[MOST_FRAMES] = {caller};
	int depth = 1, own_errno = errno;
	uint64_t faults, start, end;
	uint32_t failure;
	word result;

	/* One entry point may call another, as ibv_reg_mr does. */
	if (!shared || is_in_a_call)
		return real(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
	is_in_a_call = 1;
	if (!thread)
		prepare();
	if (settings.with_stacks)
		depth = backtrace(frames, MOST_FRAMES);
	describe(function, in, &call);
	faults = faults_so_far();
	errno = own_errno;

	start = now();
	result = real(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
	end = now();

	own_errno = errno;
	failure = conclude(function, in, result, &call);
	finish(&call,
	       (struct record){.kind = function->op, .thread = thread, .result = failure, .access = call.access,
			       .faults = faults_so_far() - faults, .thread_faults = faults, .start = start - settings.began,
			       .ns = end - start, .address = call.address, .length = call.length, .handle = call.handle},
	       frames, depth);
	is_in_a_call = 0;
	errno = own_errno;
	return result;
}

/* The child of a fork is a process of its own, with chunks of its own. */
static void forget_the_parent(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	process = thread = text_length = diagnoses = 0;
	used = CHUNK;
}

static int is_on_the_same_host(void)
{
	char boot_id[64] = "";
	int file = open_file("/proc/sys/kernel/random/boot_id", O_RDONLY);
	int is_known = read(file, boot_id, sizeof(boot_id) - 1) > 0;

	close(file);
	return !is_known || !strncmp(boot_id, settings.boot_id, strlen(settings.boot_id));
}

void start_recording(void)
{
	const char *name = getenv("MRBENCH_TRACE");
	int own_errno = errno, file;

	snprintf(path, sizeof(path), "%s", name ? name : "");
	file = open_file(path, O_RDWR);
	if (pread(file, &settings, sizeof(settings), 0) == sizeof(settings) && settings.version == 1) {
		/* Two hosts cannot share a mapping. The header's last byte tells mrbench that there was another. */
		if (is_on_the_same_host())
			shared = map_file(NULL, SMALLEST_PAGE, file, 0);
		else
			(void)!pwrite(file, "\1", 1, CHUNK - 1);
	}
	if (shared) {
		add_to(&shared->programs, 1);
		pthread_atfork(NULL, NULL, forget_the_parent);
	}
	close(file);
	errno = own_errno;
}
