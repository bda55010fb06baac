/* The baseline for the ofi backend: bare libfabric calls between two processes on loopback.
 *
 *     cc -O2 bare.c -o bare -lfabric && ./bare [PROVIDER]
 *
 * It has no matching, flow control or sleep, and uses the cheapest call for each job. As in
 * `unirma bench`, a window is 64 operations, and each figure is the median of several rounds. */

#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include "measure.h"

enum { KEY = 1 };

static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static int side;
static long sent, received;
static char source[LARGE], sink[LARGE];

#define TRY(call) check(call, #call)
#define POST(call) for (long status; (status = (call)) == -FI_EAGAIN || (TRY(status), 0);) progress()

static void check(long status, const char *call)
{
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", call, fi_strerror(-status));
        exit(1);
    }
}

static void progress(void)
{
    struct fi_cq_msg_entry entries[WINDOW];
    ssize_t count = fi_cq_read(cq, entries, WINDOW);
    if (count != -FI_EAGAIN)
        TRY(count);
    for (ssize_t i = 0; i < count; i++)
        entries[i].flags & FI_RECV ? received++ : sent++;
}

static void await(long *counter, long count)
{
    while (*counter < count)
        progress();
    *counter -= count;
}

static void expect(size_t len)
{
    POST(fi_recv(ep, sink, len, NULL, FI_ADDR_UNSPEC, NULL));
}

static void say(void)
{
    POST(fi_inject(ep, source, 8, peer));
}

static void hear(void)
{
    expect(8);
    await(&received, 1);
}

static void stream(int windows, size_t len)
{
    while (windows--) {
        for (int i = 0; i < WINDOW; i++) {
            if (!leads)
                expect(len);
            else if (len == 8)
                say();
            else
                POST(fi_send(ep, source, len, NULL, peer, NULL));
        }
        await(leads ? &sent : &received, leads && len == 8 ? 0 : WINDOW);
        leads ? hear() : say();
    }
}

static void large_writes(int windows)
{
    struct iovec local = {source, LARGE};
    struct fi_rma_iov remote = {0, LARGE, KEY};
    struct fi_msg_rma write = {&local, NULL, 1, peer, &remote, 1, NULL, 0};
    while (leads && windows--) {
        for (int i = 0; i < WINDOW; i++)
            POST(fi_writemsg(ep, &write, FI_COMPLETION | FI_DELIVERY_COMPLETE));
        await(&sent, WINDOW);
    }
    leads ? say() : hear();
}

static void take_own_core(void)
{
    cpu_set_t allowed, own;
    int seen = 0;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&own);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == !leads)
            CPU_SET(cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
}

static const char *open_endpoint(const char *provider)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;
    char name[256] = {0};
    size_t len = sizeof name;
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup(provider);
    TRY(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", "0", FI_SOURCE, hints, &info));
    TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
    TRY(fi_domain(fabric, info, &domain, NULL));
    TRY(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    TRY(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_MSG}, &cq, NULL));
    TRY(fi_endpoint(domain, info, &ep, NULL));
    TRY(fi_ep_bind(ep, &av->fid, 0));
    TRY(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
    TRY(fi_enable(ep));
    TRY(fi_mr_reg(domain, sink, LARGE, FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
    TRY(fi_getname(&ep->fid, name, &len));
    TRY(write(side, name, sizeof name));
    TRY(read(side, name, sizeof name));
    TRY(fi_av_insert(av, name, 1, &peer, 0, NULL) - 1);
    return info->fabric_attr->prov_name;
}

int main(int argc, char **argv)
{
    int pair[2];
    TRY(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
    leads = fork() != 0;
    side = pair[leads];
    close(pair[!leads]);
    take_own_core();
    memset(source, 1, LARGE);
    const char *provider = open_endpoint(argc > 1 ? argv[1] : "tcp");
    if (leads)
        printf("provider         %s\n", provider);
    report();
    return leads && wait(NULL) < 0;
}
