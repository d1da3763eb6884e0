/*
 * The reference that mrbench's own overhead is measured against: clock, call, clock, and no more.
 *
 *   bare DEVICE MODE BYTES CALLS
 *
 * DEVICE is a verbs device, io_uring or cuda; built with -DLIBRARIES, also ucx or libfabric, which take their variables.
 * MODE is plain, odp, contiguous or shm. With window-1 or window-2, it times binding and invalidating such a window.
 * Set ATTACHED to map shm anew before each call, and COUNTED under the counted clock.
 * Set NATURAL to take base pages as they come, and not in mrbench's fixed layout.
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

#ifdef LIBRARIES
#include <rdma/fi_domain.h>
#include <ucp/api/ucp.h>
#endif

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

/* As in mrbench, base pages start on an odd page. */
static char *untouched_buffer(size_t length, int huge, int file)
{
	char *buffer = (char *)(next_address -= (length / HUGE_PAGE + 2) * HUGE_PAGE) + (huge ? 0 : getpagesize());

	need(file < 0 || !ftruncate(file, length), "ftruncate");
	map_at(buffer, length, huge, file);
	return buffer;
}

static void touch(char *start, size_t length)
{
	for (size_t at = 0; at < length; at += getpagesize())
		start[at] = 1;
}

/* Gives up to 2 MiB of a buffer descending pages, from a huge page that has been split; see docs/method.md. */
static void descend(char *block, size_t length, char *donor)
{
	size_t page = getpagesize();

	map_at(donor, HUGE_PAGE, 1, -1);
	touch(donor, HUGE_PAGE);
	need(!madvise(donor, HUGE_PAGE, MADV_NOHUGEPAGE) && !madvise(donor, page, MADV_COLD), "splitting a huge page");
	for (size_t at = 0; at < length; at += page) {
		need(!madvise(donor + HUGE_PAGE - page - at, page, MADV_DONTNEED), "madvise");
		block[at] = 1;
	}
	need(!munmap(donor, HUGE_PAGE), "munmap");
}

/* The physical layout that mrbench gives a buffer. Under the counted clock, the filler makes room on the per-CPU page lists. */
static char *touched_buffer(size_t size, int huge)
{
	size_t page = huge ? HUGE_PAGE : (size_t)getpagesize(), length = (size + page - 1) / page * page;
	char *filler = untouched_buffer(FILLER, 0, -1), *donor = untouched_buffer(HUGE_PAGE, 1, -1);
	char *buffer = untouched_buffer(length, huge, shared);

	for (size_t at = 0; at < length; at += HUGE_PAGE) {
		size_t block = length - at < HUGE_PAGE ? length - at : HUGE_PAGE;

		if (huge && getenv("COUNTED"))
			touch(buffer + length - HUGE_PAGE - at, block);
		else if (huge || getenv("NATURAL"))
			touch(buffer + at, block);
		else
			descend(buffer + at, block, donor);
	}
	if (getenv("COUNTED"))
		touch(filler, FILLER);
	return buffer;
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

	if (!getenv("COUNTED"))
		return;
	if (!ends[0]) {
		need(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), "socketpair");
		need(!setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), "setsockopt");
	}
	recv(ends[0], &byte, 1, 0);
}

static struct ibv_pd *open_verbs(const char *name)
{
	struct ibv_device **device = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd = NULL;

	while (device && *device && strcmp(ibv_get_device_name(*device), name))
		device++;
	need(device && *device && (context = ibv_open_device(*device)) && (pd = ibv_alloc_pd(context)), name);
	return pd;
}

/* A queue pair that is connected to itself, on GID index 1 as in the lab. */
static struct ibv_qp *connected_pair(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC});
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_4096, .timeout = 14, .retry_cnt = 7,
				   .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 64}}};

	need(qp && !ibv_query_gid(pd->context, 1, 1, &attr.ah_attr.grh.dgid), "ibv_create_qp");
	attr.dest_qp_num = qp->qp_num;
	need(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), "INIT");
	attr.qp_state = IBV_QPS_RTR;
	need(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER), "RTR");
	attr.qp_state = IBV_QPS_RTS;
	need(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					   IBV_QP_MAX_QP_RD_ATOMIC), "RTS");
	return qp;
}

/* Takes the completion's event, as mrbench does under the counted clock, even if the completion has come first. */
static int complete(struct ibv_cq *cq, int error)
{
	struct ibv_wc done;
	void *unused;

	int early = !error && ibv_poll_cq(cq, 1, &done);

	if (error || ibv_get_cq_event(cq->channel, &cq, &unused) || ibv_req_notify_cq(cq, 0))
		return 1;
	return !(early || ibv_poll_cq(cq, 1, &done)) || done.status;
}

static void time_window(const char *name, char *buffer, size_t size, int type, int calls, long *bind, long *invalidate)
{
	struct ibv_pd *pd = open_verbs(name);
	struct ibv_cq *cq = ibv_create_cq(pd->context, 2, NULL, ibv_create_comp_channel(pd->context), 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_qp *qp = connected_pair(pd, cq);

	need(mr && !ibv_req_notify_cq(cq, 0), "ibv_reg_mr");
	for (int i = 0, error; i <= calls; i++) {
		pause_if_counted();
		struct ibv_mw *mw = ibv_alloc_mw(pd, type);
		struct ibv_mw_bind first = {0, IBV_SEND_SIGNALED, {mr, (uintptr_t)buffer, size, IBV_ACCESS_REMOTE_WRITE}};
		struct ibv_send_wr *bad, second = {.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};

		need(mw != NULL, "ibv_alloc_mw");
		second.bind_mw = (__typeof__(second.bind_mw)){mw, ibv_inc_rkey(mw->rkey), first.bind_info};
		pause_if_counted();
		TIMED(bind[i], error = complete(cq, type == 1 ? ibv_bind_mw(qp, mw, &first) : ibv_post_send(qp, &second, &bad)));
		need(!error, "binding");
		first.bind_info.length = 0;
		second = (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = second.bind_mw.rkey};
		pause_if_counted();
		TIMED(invalidate[i], error = complete(cq, type == 1 ? ibv_bind_mw(qp, mw, &first) : ibv_post_send(qp, &second, &bad)));
		pause_if_counted();
		need(!error && !ibv_dealloc_mw(mw), "invalidating");
	}
}

#ifdef LIBRARIES
static void time_ucx(char *buffer, size_t size, int calls, long *reg, long *dereg)
{
	ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
			       .features = UCP_FEATURE_RMA, .mt_workers_shared = 1};
	ucp_mem_map_params_t range = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
		.address = buffer, .length = size, .memory_type = UCS_MEMORY_TYPE_HOST};
	ucp_context_h context;
	ucp_mem_h region;

	need(!ucp_init(&wanted, NULL, &context), "ucp_init");
	for (int i = 0, error; i <= calls; i++) {
		pause_if_counted();
		TIMED(reg[i], error = ucp_mem_map(context, &range, &region));
		need(!error, "ucp_mem_map");
		pause_if_counted();
		TIMED(dereg[i], error = ucp_mem_unmap(context, region));
		need(!error, "ucp_mem_unmap");
	}
}

static void time_libfabric(char *buffer, size_t size, int calls, long *reg, long *dereg)
{
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_mr *region;

	need(!fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &info), "fi_getinfo");
	while (info && strcmp(info->fabric_attr->prov_name, "verbs"))
		info = info->next;
	need(info && !fi_fabric(info->fabric_attr, &fabric, NULL) && !fi_domain(fabric, info, &domain, NULL), "fi_domain");
	for (int i = 0, error; i <= calls; i++) {
		pause_if_counted();
		TIMED(reg[i], error = fi_mr_reg(domain, buffer, size, FI_SEND | FI_RECV, 0, i, 0, &region, NULL));
		need(!error, "fi_mr_reg");
		pause_if_counted();
		TIMED(dereg[i], error = fi_close(&region->fid));
		need(!error, "fi_close");
	}
}
#endif

static void time_verbs(const char *name, char *buffer, size_t size, int odp, int calls, long *reg, long *dereg)
{
	int access = IBV_ACCESS_LOCAL_WRITE | (odp ? IBV_ACCESS_ON_DEMAND : 0), error;
	struct ibv_pd *pd = open_verbs(name);
	struct ibv_mr *mr;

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
	char *buffer = touched_buffer(size, huge);

	if (!strcmp(argv[1], "io_uring"))
		time_uring(buffer, size, calls, reg, dereg);
	else if (!strcmp(argv[1], "cuda"))
		time_cuda(buffer, size, calls, reg, dereg);
#ifdef LIBRARIES
	else if (!strcmp(argv[1], "ucx"))
		time_ucx(buffer, size, calls, reg, dereg);
	else if (!strcmp(argv[1], "libfabric"))
		time_libfabric(buffer, size, calls, reg, dereg);
#endif
	else if (!strncmp(argv[2], "window-", 7))
		time_window(argv[1], buffer, size, atoi(argv[2] + 7), calls, reg, dereg);
	else
		time_verbs(argv[1], buffer, size, !strcmp(argv[2], "odp"), calls, reg, dereg);
	printf("%ld %ld\n", median(reg, calls), median(dereg, calls));
	return 0;
}
