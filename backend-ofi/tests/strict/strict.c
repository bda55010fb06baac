/* A test layer that stands in for libfabric, and makes a software provider as demanding as
 * hardware. It aborts a program that breaks a rule.
 *
 * It demands FI_CONTEXT2 and FI_RX_CQ_DATA, and FI_MR_LOCAL, VIRT_ADDR, ALLOCATED, PROV_KEY and
 * ENDPOINT. It grants no ordering, and so lets messages, writes and completions overtake each
 * other. It overwrites contexts, and refuses some operations with FI_EAGAIN.
 *
 * It works by replacing entries in each object's tables, and keeps its state in fid.context. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#define MODES (FI_CONTEXT2 | FI_RX_CQ_DATA)
#define MR_MODES (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)
#define REQUIRE(holds, rule) ((holds) ? (void)0 : broken(rule))
#define REAL(name, version) ((__typeof__(name) *)real(#name, version))
#define SCRIBBLE 0xa5
#define LIVE_REGION 0x5712c7u
/* A key holds its region's address above these bits, so that an initiator can find the offset
 * that the provider beneath wants. */
#define SERIAL_BITS 16

/* A send or a write that is held back, so that later operations overtake it. */
struct held {
    enum { NOTHING, SEND, WRITE } kind;
    struct iovec local;
    struct fi_rma_iov remote;
    fi_addr_t peer;
    void *context;
    uint64_t data, flags;
};

/* One domain, with its one endpoint and queue. */
struct layer {
    struct fid_domain *domain;
    struct fid_ep *ep;
    struct fi_ops_domain domain_ops, real_domain;
    struct fi_ops_mr mr_ops, real_mr;
    struct fi_ops ep_ops, real_ep;
    struct fi_ops_msg msg_ops, real_msg;
    struct fi_ops_rma rma_ops, real_rma;
    struct fi_ops_atomic atomic_ops, real_atomic;
    struct fi_ops_cq cq_ops, real_cq;
    struct held held;
    void *spare_receive;
    unsigned dice, serial, bound_regions;
};

struct region {
    struct fid_mr mr;
    struct fid_mr *real;
    struct layer *layer;
    const char *start;
    size_t len;
    uint64_t access;
    unsigned live, is_bound;
};

struct fabric {
    struct fi_ops_fabric ops, real;
};

static void broken(const char *rule)
{
    fprintf(stderr, "strict libfabric: %s\n", rule);
    abort();
}

static void *real(const char *name, const char *version)
{
    void *library = dlopen("libfabric.so.1", RTLD_NOW);
    REQUIRE(library, "libfabric.so.1 is installed");
    return dlvsym(library, name, version);
}

static int one_in(struct layer *layer, unsigned odds)
{
    return rand_r(&layer->dice) % odds == 0;
}

/* ---- Contexts and descriptors ---- */

static int is_taken(const void *context)
{
    unsigned char scribbled[sizeof(struct fi_context2)];
    return !memcmp(context, memset(scribbled, SCRIBBLE, sizeof scribbled), sizeof scribbled);
}

static ssize_t take_context(void *context, ssize_t status)
{
    REQUIRE(context && !is_taken(context), "each operation has a context of its own");
    if (status == 0)
        memset(context, SCRIBBLE, sizeof(struct fi_context2));
    return status;
}

static void return_context(void *context)
{
    if (!context)
        return;
    REQUIRE(is_taken(context), "a context is left alone until its completion");
    memset(context, 0x3c, sizeof(struct fi_context2));
}

static void check_local(void **descriptor, const void *start, size_t len, uint64_t access)
{
    const struct region *region = descriptor ? *descriptor : NULL;
    REQUIRE(region && region->live == LIVE_REGION, "local memory has a live descriptor");
    REQUIRE((const char *)start >= region->start &&
            (const char *)start + len <= region->start + region->len,
            "local memory lies within its registration");
    REQUIRE(region->access & access, "local memory is registered for its use");
}

static uint64_t offset_of(uint64_t address, uint64_t key)
{
    REQUIRE(key != FI_KEY_NOTAVAIL, "a key is read after its region is enabled");
    REQUIRE(address >= key >> SERIAL_BITS, "remote addresses are virtual addresses");
    return address - (key >> SERIAL_BITS);
}

/* ---- Regions ---- */

static int region_close(struct fid *fid)
{
    struct region *region = (struct region *)fid;
    int status = region->real ? fi_close(&region->real->fid) : 0;
    region->layer->bound_regions -= region->is_bound;
    *(volatile unsigned *)&region->live = 0;
    free(region);
    return status;
}

static int region_bind(struct fid *fid, struct fid *to, uint64_t flags)
{
    struct region *region = (struct region *)fid;
    REQUIRE(to == &region->layer->ep->fid && !flags, "a region is bound to the endpoint");
    region->is_bound = 1;
    region->layer->bound_regions++;
    return 0;
}

static int region_control(struct fid *fid, int command, void *argument)
{
    struct region *region = (struct region *)fid;
    struct layer *layer = region->layer;
    uint64_t key;
    int status;
    REQUIRE(command == FI_ENABLE && !argument && region->is_bound, "a region is bound, then enabled");
    do {
        key = (uint64_t)(uintptr_t)region->start << SERIAL_BITS | (uint16_t)layer->serial++;
        status = layer->real_mr.reg(&layer->domain->fid, region->start, region->len,
                                    region->access, 0, key, 0, &region->real, NULL);
    } while (status == -FI_ENOKEY);
    if (status == 0) {
        region->mr.key = key;
        region->mr.mem_desc = region;
        region->live = LIVE_REGION;
    }
    return status;
}

static int register_region(struct fid *domain, const void *start, size_t len, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                           void *context)
{
    static struct fi_ops ops = {
        .size = sizeof ops, .close = region_close, .bind = region_bind, .control = region_control};
    uintptr_t into_page = (uintptr_t)start % sysconf(_SC_PAGESIZE);
    struct region *region = malloc(sizeof *region);
    (void)key;
    REQUIRE(len && !offset && !flags, "a region has a length, and no offset");
    REQUIRE(!msync((char *)start - into_page, len + into_page, MS_ASYNC), "a region is allocated");
    *region = (struct region){
        .mr = {.fid = {FI_CLASS_MR, context, &ops}, .key = FI_KEY_NOTAVAIL},
        .layer = domain->context, .start = start, .len = len, .access = access};
    *mr = &region->mr;
    return 0;
}

/* ---- Transfers ---- */

static ssize_t post(struct layer *layer, const struct held *op)
{
    struct fi_msg send = {&op->local, NULL, 1, op->peer, op->context, op->data};
    struct fi_msg_rma write = {&op->local, NULL, 1, op->peer, &op->remote, 1, op->context, op->data};
    return op->kind == SEND ? layer->real_msg.sendmsg(layer->ep, &send, op->flags)
                            : layer->real_rma.writemsg(layer->ep, &write, op->flags);
}

static void release_held(struct layer *layer)
{
    if (layer->held.kind != NOTHING && post(layer, &layer->held) != -FI_EAGAIN)
        layer->held.kind = NOTHING;
}

static ssize_t post_or_hold(struct layer *layer, const struct held *op)
{
    REQUIRE(op->flags & FI_COMPLETION, "each operation asks for its completion");
    if (one_in(layer, 16))
        return -FI_EAGAIN;
    if (layer->held.kind != NOTHING || !one_in(layer, 3))
        return take_context(op->context, post(layer, op));
    layer->held = *op;
    return take_context(op->context, 0);
}

static ssize_t receive(struct fid_ep *ep, void *start, size_t len, void *descriptor,
                       fi_addr_t from, void *context)
{
    struct layer *layer = ep->fid.context;
    check_local(&descriptor, start, len, FI_RECV);
    if (!layer->spare_receive)
        return take_context(layer->spare_receive = context, 0);
    return take_context(context, layer->real_msg.recv(ep, start, len, NULL, from, context));
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    struct held op = {SEND, *msg->msg_iov, {0}, msg->addr, msg->context, msg->data, flags};
    check_local(msg->desc, op.local.iov_base, op.local.iov_len, FI_SEND);
    return post_or_hold(ep->fid.context, &op);
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    struct held op = {WRITE, *msg->msg_iov, *msg->rma_iov, msg->addr, msg->context, msg->data, flags};
    check_local(msg->desc, op.local.iov_base, op.local.iov_len, FI_WRITE);
    REQUIRE(flags & FI_DELIVERY_COMPLETE, "a write asks for delivery-complete");
    op.remote.addr = offset_of(op.remote.addr, op.remote.key);
    return post_or_hold(ep->fid.context, &op);
}

static ssize_t read_message(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    struct layer *layer = ep->fid.context;
    struct fi_rma_iov remote = *msg->rma_iov;
    struct fi_msg_rma read = {msg->msg_iov, NULL, 1, msg->addr, &remote, 1, msg->context, 0};
    check_local(msg->desc, msg->msg_iov->iov_base, msg->msg_iov->iov_len, FI_READ);
    remote.addr = offset_of(remote.addr, remote.key);
    if (one_in(layer, 16))
        return -FI_EAGAIN;
    return take_context(msg->context, layer->real_rma.readmsg(ep, &read, flags));
}

static ssize_t compare_atomic(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                              const struct fi_ioc *operand, void **operand_descriptor,
                              size_t operands, struct fi_ioc *old, void **old_descriptor,
                              size_t olds, uint64_t flags)
{
    struct layer *layer = ep->fid.context;
    struct fi_ops_atomic *ops = &layer->real_atomic;
    struct fi_rma_ioc remote = *msg->rma_iov;
    struct fi_msg_atomic atomic = *msg;
    check_local(msg->desc, msg->msg_iov->addr, 1, FI_WRITE);
    check_local(old_descriptor, old->addr, 1, FI_READ);
    if (operands)
        check_local(operand_descriptor, operand->addr, 1, FI_WRITE);
    REQUIRE(flags & FI_DELIVERY_COMPLETE, "an atomic asks for delivery-complete");
    remote.addr = offset_of(remote.addr, remote.key);
    atomic.rma_iov = &remote;
    atomic.desc = NULL;
    return take_context(msg->context,
        operands ? ops->compwritemsg(ep, &atomic, operand, NULL, operands, old, NULL, olds, flags)
                 : ops->readwritemsg(ep, &atomic, old, NULL, olds, flags));
}

static ssize_t fetch_atomic(struct fid_ep *ep, const struct fi_msg_atomic *msg, struct fi_ioc *old,
                            void **descriptor, size_t olds, uint64_t flags)
{
    return compare_atomic(ep, msg, NULL, NULL, 0, old, descriptor, olds, flags);
}

/* ---- Completions ---- */

static ssize_t read_queue(struct fid_cq *cq, void *buffer, size_t room)
{
    struct layer *layer = cq->fid.context;
    struct fi_cq_data_entry *entries = buffer;
    ssize_t count;
    if (one_in(layer, 2))
        release_held(layer);
    count = layer->real_cq.read(cq, buffer, room);
    for (ssize_t i = 0, fixed = 0; i < count; i++) {
        struct fi_cq_data_entry entry = entries[i];
        ssize_t other = fixed + rand_r(&layer->dice) % (i - fixed + 1);
        if (entry.flags & FI_REMOTE_WRITE) {
            /* It uses up a receive, and stays ahead of what its completion has caused. */
            entry.op_context = layer->spare_receive;
            layer->spare_receive = NULL;
            fixed = i + 1;
        }
        return_context(entry.op_context);
        entries[i] = entries[other];
        entries[other] = entry;
    }
    return count;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct layer *layer = cq->fid.context;
    ssize_t count;
    REQUIRE(!entry->err_data_size, "an error entry is zeroed before it is read");
    count = layer->real_cq.readerr(cq, entry, flags);
    if (count > 0)
        return_context(entry->op_context);
    return count;
}

/* ---- Opening and closing ---- */

/* Copies an object's table twice, and has the object use the first copy. */
#define INTERPOSE(table, ours, theirs) ((ours) = (theirs) = *(table), (table) = &(ours))

static int close_endpoint(struct fid *ep)
{
    struct layer *layer = ep->context;
    REQUIRE(!layer->bound_regions, "regions close before their endpoint");
    layer->held.kind = NOTHING;
    return layer->real_ep.close(ep);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                         void *context)
{
    struct layer *layer = domain->fid.context;
    struct fid_ep *ep;
    int status = layer->real_domain.endpoint(domain, info, opened, layer);
    REQUIRE(!context && !layer->ep, "this layer serves one endpoint in each domain");
    if (status)
        return status;
    layer->ep = ep = *opened;
    INTERPOSE(ep->fid.ops, layer->ep_ops, layer->real_ep);
    layer->ep_ops.close = close_endpoint;
    /* A call that this layer does not check is null, so that using it cannot go unnoticed. */
    INTERPOSE(ep->msg, layer->msg_ops, layer->real_msg);
    layer->msg_ops = (struct fi_ops_msg){
        .size = sizeof layer->msg_ops, .recv = receive, .sendmsg = send_message};
    INTERPOSE(ep->rma, layer->rma_ops, layer->real_rma);
    layer->rma_ops = (struct fi_ops_rma){
        .size = sizeof layer->rma_ops, .readmsg = read_message, .writemsg = write_message};
    if (info->caps & FI_ATOMIC) {
        INTERPOSE(ep->atomic, layer->atomic_ops, layer->real_atomic);
        layer->atomic_ops = (struct fi_ops_atomic){
            .size = sizeof layer->atomic_ops,
            .readwritemsg = fetch_atomic, .readwritevalid = layer->real_atomic.readwritevalid,
            .compwritemsg = compare_atomic, .compwritevalid = layer->real_atomic.compwritevalid};
    }
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
                      void *context)
{
    struct layer *layer = domain->fid.context;
    int status = layer->real_domain.cq_open(domain, attr, cq, layer);
    REQUIRE(!context && attr->format == FI_CQ_FORMAT_DATA, "this layer reads data entries only");
    if (status)
        return status;
    INTERPOSE((*cq)->ops, layer->cq_ops, layer->real_cq);
    layer->cq_ops.read = read_queue;
    layer->cq_ops.readerr = read_error;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    struct layer *layer = calloc(1, sizeof *layer);
    int status;
    REQUIRE(!context && info->domain_attr->mr_mode == MR_MODES, "the granted modes are kept");
    info->mode = info->domain_attr->mr_mode = 0;
    status = ((struct fabric *)fabric->fid.context)->real.domain(fabric, info, domain, layer);
    if (status)
        return status;
    layer->domain = *domain;
    layer->dice = getpid();
    INTERPOSE((*domain)->ops, layer->domain_ops, layer->real_domain);
    layer->domain_ops.endpoint = open_endpoint;
    layer->domain_ops.cq_open = open_queue;
    INTERPOSE((*domain)->mr, layer->mr_ops, layer->real_mr);
    layer->mr_ops = (struct fi_ops_mr){.size = sizeof layer->mr_ops, .reg = register_region};
    return 0;
}

static int try_wait(struct fid_fabric *fabric, struct fid **queues, int count)
{
    struct layer *layer = queues[0]->context;
    release_held(layer);
    if (layer->held.kind != NOTHING)
        return -FI_EAGAIN;
    return ((struct fabric *)fabric->fid.context)->real.trywait(fabric, queues, count);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
    struct fabric *fabric = calloc(1, sizeof *fabric);
    int status = REAL(fi_fabric, "FABRIC_1.1")(attr, opened, fabric);
    REQUIRE(!context, "this layer keeps its state in the context");
    if (status)
        return status;
    INTERPOSE((*opened)->ops, fabric->ops, fabric->real);
    fabric->ops.domain = open_domain;
    fabric->ops.trywait = try_wait;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **found)
{
    struct fi_info *lenient;
    int status;
    if ((hints->mode & MODES) != MODES || (hints->domain_attr->mr_mode & MR_MODES) != MR_MODES)
        return -FI_ENODATA;
    lenient = fi_dupinfo(hints);
    lenient->mode = lenient->domain_attr->mr_mode = 0;
    status = REAL(fi_getinfo, "FABRIC_1.3")(version, node, service, flags, lenient, found);
    fi_freeinfo(lenient);
    for (struct fi_info *info = status ? NULL : *found; info; info = info->next) {
        info->mode = MODES;
        info->domain_attr->mr_mode = MR_MODES;
        info->tx_attr->msg_order = info->rx_attr->msg_order = 0;
        info->tx_attr->comp_order = info->rx_attr->comp_order = 0;
    }
    return status;
}

uint32_t fi_version(void)
{
    return REAL(fi_version, "FABRIC_1.0")();
}

const char *fi_strerror(int error)
{
    return REAL(fi_strerror, "FABRIC_1.0")(error);
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return REAL(fi_dupinfo, "FABRIC_1.3")(info);
}

void fi_freeinfo(struct fi_info *info)
{
    REAL(fi_freeinfo, "FABRIC_1.3")(info);
}
