/*
 * Stores the calls in the trace's file, which src/trace/files/raw.rs describes.
 *
 * Every process maps that file when it starts. So recording needs no descriptor, and goes on after a fork, a change of user
 * or a chroot. A thread takes room for a record by adding to a counter in the file. A record is safe the moment that it is
 * written, whatever then happens to the process.
 */
#include "recorder.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define VERSION 2
#define HEADER_SIZE 65536
/* The size of every record is a multiple of this. */
#define UNIT 16
#define FIRST_VIEW_BITS 20
#define MIB (1 << 20)
#define MOST_FRAMES 64
#define LONGEST_DIAGNOSIS 1952
/* A process has its first so many failures diagnosed, and after those one each second. */
#define FREE_DIAGNOSES 32
/* A process has at most this many first calls inspected, and its mappings read at this many forks. */
#define MOST_INSPECTIONS 64
#define MOST_FORKS 4
/* Added to a call's page faults if its thread slept. */
#define SLEPT (1u << 31)
#define SECOND 1000000000
#define PATIENCE_IN_SECONDS 5
/* MRBENCH_TRACE has the name of mrbench's socket, a key that mrbench asks for there, and the file's path. */
#define NAME_LENGTH 24
#define KEY_LENGTH 16

enum { RECORDING, REACHED_LIMIT, CANNOT_WRITE };

struct header {
	uint64_t version, limit, began, with_stacks;
	uint64_t end, state, programs, processes, lost_calls;
	char boot_id[64], state_of_mrbench[32];
	uint64_t scratch;
	/* The kinds of call that have been inspected. Processes that were forked from one another share their entries. */
	uint32_t inspected[768];
};

/* A record in the file. Its text follows, and then zeros up to `size`. */
struct record {
	uint32_t size, kind, thread, result, faults, access;
	uint64_t start, ns, address, length, handle, site, thread_faults, domain, context;
};

char program[PATH_MAX];
static char setting[NAME_LENGTH + KEY_LENGTH + PATH_MAX];
static const char *const path = setting + NAME_LENGTH + KEY_LENGTH;
/* What mrbench wrote in the header. `shared` is the live header, or NULL if `open_errno` kept it from being mapped. */
static struct header settings, *shared;
static int open_errno;
static struct stat file_at_start;
/* The largest mapping of the file. Its low bits hold the logarithm of its length. Smaller ones stay, for threads that use them. */
static word view;
static uint64_t released, known_sites[4096];

/* The kernel fills this with zeros in the child of any kind of fork. */
static struct { uint64_t number, diagnoses, last_diagnosis, reported_gaps, inspections, forks, regions, has_part_of_a_page; } *process;

static __thread __attribute__((tls_model("initial-exec"))) struct {
	/* `own_faults` are the page faults of the examinations, which are not the program's. */
	uint64_t process, own_faults;
	/* How often the thread had gone to sleep when its faults were last read. */
	long sleeps;
	uint32_t id, is_in_a_call;
} thread;

static uint64_t now(void)
{
	struct timespec time;

	kernels_clock ? kernels_clock(CLOCK_MONOTONIC, &time) : KERNEL(clock_gettime, CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static inline uint64_t faults_so_far(void)
{
	struct rusage usage;

	if (KERNEL(getrusage, RUSAGE_THREAD, &usage))
		return 0;
	thread.sleeps = usage.ru_nvcsw;
	return usage.ru_minflt + usage.ru_majflt - thread.own_faults;
}

static int open_file(const char *name, int flags) { return KERNEL(openat, AT_FDCWD, name, flags | O_CLOEXEC); }

static uint64_t limit_on(int resource)
{
	struct rlimit limit = {0};

	KERNEL(getrlimit, resource, &limit);
	return limit.rlim_cur;
}

/*
 * Sends mrbench a record with two fields of text, and waits for its answer. Only this thread waits.
 * Returns 0 if no descriptor was free.
 */
__attribute__((noinline)) static int ask(const struct record *record, const char *first, const char *second, char *answer, size_t room)
{
	const struct timeval patience = {.tv_sec = PATIENCE_IN_SECONDS};
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	char fields[160];
	struct text text = {fields, 0, sizeof(fields)};
	struct iovec parts[] = {{setting + NAME_LENGTH, KEY_LENGTH}, {(void *)record, sizeof(*record)}, {fields, 0}};
	const struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};
	int connection = KERNEL(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	uint64_t end = now() + PATIENCE_IN_SECONDS * (uint64_t)SECOND;

	if (connection < 0)
		return 0;
	add_field(&text, first);
	add_field(&text, second);
	parts[2].iov_len = text.used < text.room ? text.used : text.room;
	for (int at = 0; at < NAME_LENGTH; at++)
		address.sun_path[1 + at] = setting[at];
	KERNEL(setsockopt, connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	KERNEL(setsockopt, connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	if (!KERNEL(connect, connection, &address, sizeof(address.sun_family) + 1 + NAME_LENGTH) &&
	    KERNEL(sendmsg, connection, &message, MSG_NOSIGNAL) > 0 && !KERNEL(shutdown, connection, SHUT_WR))
		while (KERNEL(recvfrom, connection, answer, room, MSG_WAITALL, NULL, NULL) < 0 && errno == EINTR && now() < end)
			;
	KERNEL(close, connection);
	return 1;
}

/* Tells mrbench why calls are missing. Each process reports each kind of gap once. */
void report_gap(enum gap why, int cause)
{
	const struct record record = {.kind = GAP, .thread = KERNEL(getpid, 0), .access = why, .result = cause};
	const char *name = program;
	char answer;

	for (const char *letter = program; *letter; letter++)
		name = *letter == '/' ? letter + 1 : name;
	if (!(__atomic_fetch_or(&process->reported_gaps, 1 << why, __ATOMIC_ACQ_REL) & 1 << why) && !ask(&record, name, "", &answer, 1))
		__atomic_fetch_and(&process->reported_gaps, ~(1 << why), __ATOMIC_ACQ_REL);
}

/*
 * A store to a mapped file past its end, or on a full disk, would kill the program with SIGBUS. So the kernel makes the
 * first store, and returns an error in that case. This overwrites eight bytes with the signal mask, which stays as it is.
 */
static int can_write(void *at) { return KERNEL(rt_sigprocmask, 0, NULL, at, 8) == 0; }

/* mrbench has written the header's page. So if a seccomp filter forbids the check, a loss is still counted there. */
static int can_count(void) { return can_write(&shared->scratch) || errno != EFAULT; }

/* This overwrites only the last bytes of a unit, so room that is never used still starts with a size of 0. */
static int can_write_all(char *start, size_t size)
{
	for (word at = (word)start; at < (word)start + size; at = (at | (SMALLEST_PAGE - 1)) + 1)
		if (!can_write((char *)at + UNIT - 8))
			return 0;
	return 1;
}

/* Returns 0 if the header cannot be written. */
static uint64_t count(uint64_t *counter) { return can_count() ? __atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL) : 0; }

static void *stop_every_process(uint64_t why)
{
	uint64_t recording = RECORDING;

	REPLACE(&shared->state, &recording, why);
	return NULL;
}

/* Returns the start of a mapping that covers the file up to `end`. */
static char *view_up_to(uint64_t end)
{
	word seen = LOAD(&view), bits = 64 - __builtin_clzll(end - 1);

	while ((seen & 63) < bits) {
		/* With an old length of 0, mremap maps the same file again. The copy must not inherit an mlockall. */
		long larger = (KERNEL(munlock, shared, 1 << FIRST_VIEW_BITS), KERNEL(mremap, shared, 0, (word)1 << bits, MREMAP_MAYMOVE));

		if (larger == -1)
			return report_gap(CANNOT_MAP, errno), NULL;
		if (REPLACE(&view, &seen, larger | bits))
			return (char *)larger;
		KERNEL(munmap, larger, (word)1 << bits);
	}
	return (char *)(seen & -64);
}

/*
 * mrbench keeps the file longer than its records. This is for a burst of calls, or for after mrbench has been killed.
 * Appending is safe while others do so too. Returns 0 if this process may not write the file.
 */
__attribute__((noinline)) static int extend(uint64_t end)
{
	static char zeros[HEADER_SIZE];
	int file = open_file(path, O_WRONLY | O_APPEND), cause = file < 0 ? errno : 0;
	struct stat found = {0};

	while (!cause && !KERNEL(newfstatat, file, "", &found, AT_EMPTY_PATH) && (uint64_t)found.st_size < end) {
		if (found.st_ino != file_at_start.st_ino || found.st_dev != file_at_start.st_dev)
			cause = ENOENT;
		/* Past that limit the program would get SIGXFSZ. */
		else if (limit_on(RLIMIT_FSIZE) < settings.limit)
			cause = EFBIG;
		else if (KERNEL(write, file, zeros, sizeof(zeros)) <= 0)
			break;
	}
	KERNEL(close, file);
	if (cause)
		report_gap(CANNOT_EXTEND, cause);
	return !cause;
}

/* Reserves room for a record and its text. The record has its size set, and no kind yet. */
static struct record *reserve(size_t text_length)
{
	uint64_t size = (sizeof(struct record) + text_length + UNIT - 1) & -UNIT, offset, done = LOAD(&released);
	char *start;

	if (!can_write(&shared->scratch) || LOAD(&shared->state) != RECORDING)
		return NULL;
	offset = __atomic_fetch_add(&shared->end, size, __ATOMIC_ACQ_REL);
	if (offset + size > settings.limit)
		return stop_every_process(REACHED_LIMIT);
	if (!(start = view_up_to(offset + size)))
		return NULL;
	if (!can_write_all(start + offset, size)) {
		if (!extend(offset + size))
			return NULL;
		if (!can_write_all(start + offset, size))
			return stop_every_process(CANNOT_WRITE);
	}
	/* Written pages stay in the file, and no longer count towards the program's resident size. */
	if (offset > done + MIB && REPLACE(&released, &done, offset & -MIB))
		KERNEL(madvise, start + done, (offset & -MIB) - done, MADV_DONTNEED);
	STORE((uint32_t *)(start + offset), size);
	return (struct record *)(start + offset);
}

/* The kind comes last, so that a reader never sees half of a record. */
static inline void store(struct record *room, const struct record *record)
{
	__builtin_memcpy(&room->thread, &record->thread, sizeof(*room) - offsetof(struct record, thread));
	STORE(&room->kind, record->kind);
}

/* Fills the rest of the room with zeros, where can_write may have left something. */
static struct text text_of(struct record *room)
{
	struct text text = {(char *)(room + 1), 0, room->size - sizeof(*room)};

	for (size_t at = UNIT - 8; at < text.room; at += UNIT)
		*(uint64_t *)(text.start + at) = 0;
	return text;
}

/* UINT64_MAX if there is no limit, or if CAP_IPC_LOCK lifts it. That only counts in the first user namespace. */
static uint64_t memlock(void)
{
	const ino_t first_namespace = 0xEFFFFFFD;
	struct __user_cap_header_struct request = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct sets[2] = {0};
	struct stat own;
	int is_in_first = KERNEL(newfstatat, AT_FDCWD, "/proc/self/ns/user", &own, 0) || own.st_ino == first_namespace;

	KERNEL(capget, &request, sets);
	return sets[0].effective & (1 << CAP_IPC_LOCK) && is_in_first ? UINT64_MAX : limit_on(RLIMIT_MEMLOCK);
}

static const char *rank(void)
{
	/* A launcher passes on the variables of the launcher that started it, so the innermost is checked first. */
	static const char *const names[] = {"OMPI_COMM_WORLD_RANK=", "MV2_COMM_WORLD_RANK=", "PALS_RANKID=",
					    "FLUX_TASK_RANK=",       "PMIX_RANK=",           "PMI_RANK="};
	const char *value = variable("LOCAL_RANK=") ? variable("RANK=") : NULL;

	for (size_t at = 0; !value && at < COUNT(names); at++)
		value = variable(names[at]);
	return value ? value : "";
}

/* Threads may race to do this. Each stores a record, and all then use the number of the first. Returns 0 on failure. */
__attribute__((noinline)) static uint64_t introduce_process(void)
{
	uint64_t number, first = 0;
	struct text text = {0};
	struct record *room;

	add_field(&text, program);
	add_field(&text, rank());
	if (!(room = reserve(text.used)) || !(number = count(&shared->processes)))
		return 0;
	text = text_of(room);
	add_field(&text, program);
	add_field(&text, rank());
	store(room, &(struct record){.kind = PROCESS, .thread = KERNEL(getpid, 0), .handle = number, .length = memlock()});
	return REPLACE(&process->number, &first, number) ? number : first;
}

static void add_site(struct text *text, const struct call *call, const word *frames, int depth)
{
	add_field(text, call->function);
	add_field(text, call->device);
	for (int at = 0; at < depth; at++)
		add_frame(text, frames[at]);
}

/* A site is a function, a device and a stack. Calls refer to it by the number that this returns, which is 0 on failure. */
__attribute__((noinline)) static uint64_t site_of(struct call *call, struct registers caller, int most_frames)
{
	word frames[MOST_FRAMES];
	int depth = unwind(caller, frames, most_frames);
	uint64_t site = mix_text(mix(unloads, (word)call->function), call->device), *known;
	struct text text = {0};
	struct record *room;

	for (int at = 0; at < depth; at++)
		site = mix(site, frames[at]);
	call->stack = site;
	site = mix(site, thread.process);
	known = &known_sites[site % COUNT(known_sites)];
	if (LOAD(known) == site)
		return site;
	add_site(&text, call, frames, depth);
	if (!(room = reserve(text.used)))
		return 0;
	text = text_of(room);
	add_site(&text, call, frames, depth);
	store(room, &(struct record){.kind = SITE, .site = site, .handle = thread.process});
	STORE(known, site);
	return site;
}

static int makes_a_region(const struct function *function) { return function->op == REG || function->op == REREG; }

/* Returns the room for the call's record, which says so far that the call is under way. */
static struct record *begin(const struct function *function, const struct invocation *invocation, struct call *call, struct record *record)
{
	uint64_t number = LOAD(&process->number);
	struct record *room;

	if (!number && !(number = introduce_process()))
		return NULL;
	if (thread.process != number)
		thread.process = number, thread.own_faults = 0, thread.id = KERNEL(gettid, 0);
	describe(function, invocation->in, call);
	/* A deregistration counts towards the site that made its region, so its own stack is not needed. */
	*record = (struct record){.kind = function->op | UNDER_WAY, .thread = thread.id, .access = call->access,
				  .address = call->address, .length = call->length, .handle = call->handle,
				  .domain = call->domain, .context = call->context,
				  .site = site_of(call, invocation->caller, settings.with_stacks && makes_a_region(function) ? MOST_FRAMES : 1)};
	if (!record->site || !(room = reserve(0)))
		return NULL;
	record->start = now() - settings.began;
	store(room, record);
	return room;
}

/* A call that has succeeded never waits for an mrbench that is stopped. */
__attribute__((noinline)) static int is_mrbench_stopped(void)
{
	char text[64] = "", state = 0;
	int file = open_file(settings.state_of_mrbench, O_RDONLY), length = KERNEL(read, file, text, sizeof(text));

	KERNEL(close, file);
	for (int at = 0; at + 2 < length; at++)
		state = text[at] == ')' ? text[at + 2] : state;
	return state == 'T' || state == 't';
}

/* True for a process's first failures, and for the first success of each site with each kind of range. */
static int needs_examining(const struct call *call, const struct record *record)
{
	int is_part_of_a_page = (call->address | call->length) % SMALLEST_PAGE != 0;
	uint64_t kind = mix(call->stack, 2 * (uint64_t)call->access + (call->length >= 2 * MIB));
	uint32_t *inspected = &shared->inspected[kind % COUNT(shared->inspected)];

	if (call->access != SAME_ACCESS && call->access & (record->result ? NO_FILE : DMABUF | GPU_MEMORY))
		return 0;
	if (record->result) {
		if (__atomic_add_fetch(&process->diagnoses, 1, __ATOMIC_ACQ_REL) > FREE_DIAGNOSES && now() - LOAD(&process->last_diagnosis) < SECOND)
			return 0;
		return STORE(&process->last_diagnosis, now()), 1;
	}
	if (is_part_of_a_page)
		STORE(&process->has_part_of_a_page, 1);
	if (LOAD(inspected) == kind >> 32 || __atomic_add_fetch(&process->inspections, 1, __ATOMIC_ACQ_REL) > MOST_INSPECTIONS)
		return 0;
	if (can_write(&shared->scratch))
		STORE(inspected, kind >> 32);
	return !is_mrbench_stopped();
}

/* Waits while mrbench examines this process. A record that has mrbench's answer then takes the place of the call's. */
static void examine(const struct call *call, struct record *earlier, const struct record *record)
{
	struct record *room = reserve(LONGEST_DIAGNOSIS);
	struct text text;

	if (!room)
		return;
	text = text_of(room);
	ask(record, call->function, call->device, text.start, text.room);
	if (can_write(&room->thread) && can_write(&earlier->thread)) {
		store(room, record);
		STORE(&earlier->kind, 0);
	}
}

/* Waits while mrbench reads this process's mappings. It later compares them with the regions that are now alive. */
static void show_the_mappings(int is_fork)
{
	int own_errno = errno;
	char answer;

	if (shared && (int64_t)LOAD(&process->regions) > 0 &&
	    (!is_fork || __atomic_add_fetch(&process->forks, 1, __ATOMIC_ACQ_REL) <= MOST_FORKS) && !is_mrbench_stopped())
		ask(&(struct record){.kind = SNAPSHOT, .handle = process->number, .start = now() - settings.began, .access = is_fork,
				     .result = is_fork && process->has_part_of_a_page}, "", "", &answer, 1);
	errno = own_errno;
}

static void before_a_fork(void) { show_the_mappings(1); }
__attribute__((destructor)) static void before_the_exit(void) { show_the_mappings(0); }

static int is_the_recorders(word address)
{
	extern const char __ehdr_start[] __attribute__((visibility("hidden"))), _etext[] __attribute__((visibility("hidden")));

	return address >= (word)__ehdr_start && address < (word)_etext;
}

__attribute__((noinline)) static int is_below_a_call(struct registers caller, int most_frames)
{
	word frames[MOST_FRAMES];
	int own_errno = errno, depth = unwind(caller, frames, most_frames);

	errno = own_errno;
	while (depth > 0 && !is_the_recorders(frames[depth - 1]))
		depth--;
	return depth;
}

word traced(const struct function *function, entry real, const struct invocation *invocation)
{
	const word *in = invocation->in;
	struct call call = {.function = function->name};
	struct record record, *room = NULL;
	int own_errno = errno;
	uint64_t start, end;
	word result;

	/* One entry point may call another, as ibv_reg_mr does. A call that was left by longjmp is no longer on the stack. */
	if (thread.is_in_a_call && (is_the_recorders(invocation->caller.pc) || is_below_a_call(invocation->caller, 2) ||
				    is_below_a_call(invocation->caller, MOST_FRAMES)))
		return real(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
	thread.is_in_a_call = function->op <= REREG;
	if (shared && (room = begin(function, invocation, &call, &record)))
		record.thread_faults = faults_so_far();
	else if (!shared && thread.is_in_a_call)
		report_gap(CANNOT_OPEN, open_errno);
	else if (thread.is_in_a_call && can_count() && LOAD(&shared->state) == RECORDING)
		count(&shared->lost_calls);
	errno = own_errno;

	start = now();
	result = real(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
	end = now();

	own_errno = errno;
	if (room) {
		long sleeps = thread.sleeps;

		record.kind = function->op;
		record.result = conclude(function, in, result, &call);
		record.faults = faults_so_far() - record.thread_faults;
		if (thread.sleeps != sleeps)
			record.faults |= SLEPT;
		record.start = start - settings.began, record.ns = end - start;
		record.address = call.address, record.handle = call.handle, record.access = call.access;
		if (!record.result && function->op <= DEREG)
			__atomic_add_fetch(&process->regions, function->op == REG ? 1 : -1, __ATOMIC_ACQ_REL);
		/* After a long call the page may have been written back, and the disk may have filled. */
		if (record.ns > SECOND / 1000 && !can_write_all((char *)room, sizeof(*room))) {
			if (can_write(&shared->scratch))
				stop_every_process(CANNOT_WRITE);
		} else if (store(room, &record), makes_a_region(function) && needs_examining(&call, &record)) {
			examine(&call, room, &record);
			thread.own_faults += faults_so_far() - record.thread_faults - (record.faults & ~SLEPT);
		}
	}
	thread.is_in_a_call = 0;
	errno = own_errno;
	return result;
}

static int is_on_the_same_host(void)
{
	char boot_id[64] = "";
	int file = open_file("/proc/sys/kernel/random/boot_id", O_RDONLY);
	int is_known = KERNEL(read, file, boot_id, sizeof(boot_id) - 1) > 0;

	KERNEL(close, file);
	return !is_known || after(boot_id, settings.boot_id);
}

static void *map(size_t length, int flags, int file)
{
	long address = KERNEL(mmap, NULL, length, PROT_READ | PROT_WRITE, flags, file, 0L);

	return address == -1 ? NULL : (void *)address;
}

int start_recording(void)
{
	const char *value = variable("MRBENCH_TRACE=");
	struct text text = {setting, 0, sizeof(setting) - 1};
	int file, is_wanted = 1;

	if (!value || !(process = map(SMALLEST_PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1)))
		return 0;
	add_field(&text, value);
	text = (struct text){program, 0, sizeof(program) - 1};
	if (KERNEL(readlinkat, AT_FDCWD, "/proc/self/exe", program, text.room) < 0 && program_invocation_name)
		add_field(&text, program_invocation_name);
	file = open_file(path, O_RDWR);
	if (file < 0 || KERNEL(newfstatat, file, "", &file_at_start, AT_EMPTY_PATH) || KERNEL(madvise, process, SMALLEST_PAGE, MADV_WIPEONFORK)) {
		open_errno = errno;
	} else if (KERNEL(pread64, file, &settings, sizeof(settings), 0L) != sizeof(settings) || settings.version != VERSION) {
		is_wanted = 0;
	} else if (!is_on_the_same_host()) {
		/* Two hosts cannot share a mapping. The header's last byte tells mrbench that there was another. */
		is_wanted = 0;
		KERNEL(pwrite64, file, "\1", 1L, HEADER_SIZE - 1L);
	} else if ((shared = map(1 << FIRST_VIEW_BITS, MAP_SHARED, file))) {
		view = (word)shared | FIRST_VIEW_BITS;
		count(&shared->programs);
		pthread_atfork(before_a_fork, NULL, NULL);
	} else {
		open_errno = errno;
	}
	KERNEL(close, file);
	return is_wanted;
}
