/*
 * A libibverbs.so.1 that plays devices which Soft-RoCE cannot. DEVICES lists them, and a name's start says what it is:
 *
 *   mlx5    InfiniBand with two ports, of which the first is down; needs a GRH; has ODP, dma-buf and a cache of 32 keys
 *   efa     no RC queue pairs
 *   irdma   iWARP: makes RC queue pairs, and refuses to connect them by hand
 *   mana    RoCE; states no largest message
 *   denied  cannot be opened
 *
 * With MISS set, a miss of that cache takes 2 ms, and the cache grows. With REFUSE set, registrations give that errno.
 * With CRASH set, ODP registrations do that. With HANG set, the
 * first does, once it has made the folder of that name.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#undef ibv_reg_mr
#undef ibv_query_port
#define NEW(type) ((type *)calloc(1, sizeof(type)))
#define FAIL(error) (errno = (error), NULL)

static int is(struct ibv_device *device, const char *model)
{
	return !strncmp(device->name, model, strlen(model));
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = calloc(16, sizeof(*list));
	char *rest = strdup(getenv("DEVICES")), *name;

	for (*count = 0; (name = strsep(&rest, " ")) && *name; ++*count) {
		struct ibv_device *device = list[*count] = NEW(struct ibv_device);

		strcpy(device->name, name);
		device->transport_type = is(device, "efa")     ? IBV_TRANSPORT_UNSPECIFIED
					 : is(device, "irdma") ? IBV_TRANSPORT_IWARP
							       : IBV_TRANSPORT_IB;
	}
	return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){.fw_ver = "1.2.3", .phys_port_cnt = is(context->device, "mlx5") ? 2 : 1};
	return 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	if (!is(context->device, "mlx5"))
		return EOPNOTSUPP;
	attr->odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
	attr->odp_caps.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV;
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out)
{
	struct ibv_port_attr *attr = (void *)out;
	int mlx5 = is(context->device, "mlx5");

	attr->state = mlx5 && port == 1 ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	attr->active_mtu = IBV_MTU_4096;
	attr->gid_tbl_len = 4;
	attr->max_msg_sz = is(context->device, "mana") ? 0 : 1u << 30;
	attr->link_layer = mlx5 ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
	attr->flags = mlx5 ? IBV_QPF_GRH_REQUIRED : 0;
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	*gid = (union ibv_gid){.raw = {0xfe, 0x80, [15] = index == 0}};
	return 0;
}

static int keys_in_use, keys_cached = 32;

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access)
{
	struct ibv_mr *mr = NEW(struct ibv_mr);

	if ((access & IBV_ACCESS_ON_DEMAND) && getenv("CRASH"))
		abort();
	if ((access & IBV_ACCESS_ON_DEMAND) && getenv("HANG") && !mkdir(getenv("HANG"), 0700))
		sleep(1000);
	if (length == SIZE_MAX && keys_in_use > 8)
		return FAIL(ENOMEM);
	if (getenv("REFUSE") && length > 4096)
		return FAIL(atoi(getenv("REFUSE")));
	if (__atomic_add_fetch(&keys_in_use, 1, __ATOMIC_RELAXED) > keys_cached && getenv("MISS"))
		keys_cached++, usleep(2000);
	*mr = (struct ibv_mr){.context = pd->context, .pd = pd, .lkey = 1};
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t iova, unsigned access)
{
	if (getenv("WATCH"))
		fprintf(stderr, "iova2 %#x\n", access);
	return ibv_reg_mr(pd, start, length, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	off_t size = lseek(fd, 0, SEEK_END);

	if (!is(pd->context->device, "mlx5"))
		return FAIL(EOPNOTSUPP);
	if (size < 0)
		return FAIL(EBADF);
	if (offset + length > size || (offset - iova) % getpagesize())
		return FAIL(EINVAL);
	return ibv_reg_mr(pd, NULL, length, access);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *start, size_t length, int access)
{
	if (getenv("WATCH"))
		fprintf(stderr, "rereg %d %zu %#x\n", flags, length, access);
	if (getenv("FAIL_REREG"))
		return errno = ENOMEM, IBV_REREG_MR_ERR_CMD;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		mr->addr = start, mr->length = length;
	return 0;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	__atomic_sub_fetch(&keys_in_use, 1, __ATOMIC_RELAXED);
	free(mr);
	return 0;
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *list,
		     uint32_t count)
{
	return 0;
}

#define DEPTH 1024
struct queue {
	struct ibv_cq cq;
	struct ibv_wc done[DEPTH];
	unsigned added, taken;
};

static struct pair {
	struct ibv_qp qp;
	struct pair *peer;
	struct { uint64_t id, address; } posted[DEPTH];
	unsigned added, taken;
} *pairs[4096];

static void complete(struct ibv_cq *cq, uint64_t id, uint32_t length)
{
	struct queue *queue = (void *)cq;

	queue->done[queue->added++ % DEPTH] = (struct ibv_wc){.wr_id = id, .byte_len = length};
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *out)
{
	struct queue *queue = (void *)cq;

	if (queue->taken == queue->added)
		return 0;
	*out = queue->done[queue->taken++ % DEPTH];
	return 1;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
	struct pair *pair = (void *)qp;

	pair->posted[pair->added % DEPTH].id = request->wr_id;
	pair->posted[pair->added++ % DEPTH].address = request->sg_list->addr;
	return 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	struct pair *peer = ((struct pair *)qp)->peer;
	struct ibv_sge *data = request->sg_list;
	unsigned slot = peer->taken++ % DEPTH;

	memcpy((void *)peer->posted[slot].address, (void *)data->addr, data->length);
	complete(peer->qp.recv_cq, peer->posted[slot].id, data->length);
	complete(qp->send_cq, request->wr_id, data->length);
	return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	static unsigned made;
	unsigned number = made++ % 4096;

	if (is(pd->context->device, "efa"))
		return FAIL(EOPNOTSUPP);
	/* As rdma-core 33, which copies the structure's padding over the flags of a longer one. */
	if (((struct ibv_qp_init_attr_ex *)attr)->comp_mask)
		return FAIL(EINVAL);
	pairs[number] = NEW(struct pair);
	pairs[number]->qp =
		(struct ibv_qp){.context = pd->context, .qp_num = number, .send_cq = attr->send_cq, .recv_cq = attr->recv_cq};
	return &pairs[number]->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (!(mask & IBV_QP_AV))
		return 0;
	((struct pair *)qp)->peer = pairs[attr->dest_qp_num];
	return is(qp->context->device, "irdma") || !attr->ah_attr.is_global || attr->ah_attr.grh.sgid_index ? EINVAL : 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *own, struct ibv_comp_channel *channel, int vector)
{
	struct queue *queue = NEW(struct queue);

	queue->cq.context = context;
	return &queue->cq;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct verbs_context *all = NEW(struct verbs_context);

	if (is(device, "denied"))
		return FAIL(EPERM);
	*all = (struct verbs_context){.sz = sizeof(*all), .query_device_ex = query_device_ex, .advise_mr = advise_mr};
	all->context = (struct ibv_context){
		.device = device,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
		.ops = {.poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv},
	};
	return &all->context;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = NEW(struct ibv_pd);

	pd->context = context;
	return pd;
}

int ibv_close_device(struct ibv_context *context) { return 0; }
int ibv_dealloc_pd(struct ibv_pd *pd) { return 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return 0; }
int ibv_destroy_qp(struct ibv_qp *qp) { return 0; }
int ibv_dontfork_range(void *start, size_t length) { return 0; }

/* Events are left to Soft-RoCE. The other calls of releases after rdma-core 28 are missing on purpose. */
struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) { return FAIL(ENOSYS); }
int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return 0; }
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **own) { return -1; }
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}
