/* A stand-in for libnvidia-ml that answers from files under $NVML_STUB.
 *
 * A handle is a folder, and each query reads one file in it. A missing file is "not supported".
 * A file that holds !15 gives that error, !hang never returns and !crash dies of a signal.
 * A file named `all` in the folder comes before any other.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TIMEOUT = 10, SIZE = 512, MOST = 128 };
typedef const char *handle;
typedef unsigned long long u64;

static char folders[MOST][SIZE];
static handle watched[MOST];
static int folder_count, watched_count;

static int read_file(handle folder, const char *name, char *text) {
    char path[2 * SIZE];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    text[fread(text, 1, SIZE - 1, file)] = 0;
    fclose(file);
    while (!strcmp(text, "!hang")) pause();
    if (!strcmp(text, "!crash")) raise(SIGKILL);
    return text[0] == '!' ? atoi(text + 1) : OK;
}

static int ask(handle folder, const char *name, char *text) {
    int code = read_file(folder, "all", text);
    return code == NOT_SUPPORTED ? read_file(folder, name, text) : code;
}

static int string(handle folder, const char *name, char *out, unsigned size) {
    char text[SIZE];
    int code = ask(folder, name, text);
    if (!code) snprintf(out, size, "%s", text);
    return code;
}

static int scan(handle folder, const char *name, const char *format, void *first, void *second) {
    char text[SIZE];
    int code = ask(folder, name, text);
    if (!code) sscanf(text, format, first, second);
    return code;
}

static int open_folder(handle parent, const char *name, handle *out) {
    char path[SIZE];
    snprintf(path, sizeof path, "%s/%s", parent, name);
    if (access(path, F_OK)) return NOT_FOUND;
    int index = 0;
    while (index < folder_count && strcmp(folders[index], path)) index++;
    if (index == folder_count) strcpy(folders[folder_count++], path);
    *out = folders[index];
    return OK;
}

static handle top(void) { return getenv("NVML_STUB"); }

int nvmlInitWithFlags(unsigned flags) {
    char text[SIZE];
    puts("the library may print whatever it likes");
    fflush(stdout);
    watched_count = 0;
    int code = read_file(top(), "init", text);
    return code == NOT_SUPPORTED ? OK : code;
}
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "an error of the stub"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return string(top(), "version", out, size); }

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, handle *out) {
    char text[SIZE];
    int code = open_folder(top(), address, out);
    return code ? code : ask(*out, "uuid", text);
}
int nvmlDeviceGetName(handle h, char *out, unsigned size) { return string(h, "name", out, size); }
int nvmlDeviceGetUUID(handle h, char *out, unsigned size) { return string(h, "uuid", out, size); }
int nvmlDeviceGetMinorNumber(handle h, unsigned *out) { return scan(h, "minor", "%u", out, 0); }
int nvmlDeviceGetMemoryInfo(handle h, u64 *out) { return scan(h, "memory", "%llu", out, 0); }
int nvmlDeviceGetMemoryInfo_v2(handle h, u64 *out) {
    int code = scan(h, "used", "%llu", out + 4, 0);
    return code ? code : scan(h, "memory", "%llu", out + 1, 0);
}
int nvmlDeviceGetUtilizationRates(handle h, unsigned *out) { return scan(h, "busy", "%u", out, 0); }
int nvmlDeviceGetPowerUsage(handle h, unsigned *out) { return scan(h, "power", "%u", out, 0); }
int nvmlDeviceGetEnforcedPowerLimit(handle h, unsigned *out) { return scan(h, "limit", "%u", out, 0); }
int nvmlDeviceGetTemperature(handle h, int sensor, unsigned *out) { return scan(h, "heat", "%u", out, 0); }
int nvmlDeviceGetPcieReplayCounter(handle h, unsigned *out) { return scan(h, "replays", "%u", out, 0); }
int nvmlDeviceGetTotalEccErrors(handle h, int uncorrected, int lasting, u64 *out) {
    return scan(h, uncorrected ? "uncorrected" : "corrected", "%llu", out, 0);
}
int nvmlDeviceGetArchitecture(handle h, unsigned *out) { return scan(h, "architecture", "%u", out, 0); }
int nvmlDeviceGetCudaComputeCapability(handle h, int *major, int *minor) {
    return scan(h, "capability", "%d.%d", major, minor);
}
int nvmlDeviceGetRemappedRows(handle h, unsigned *a, unsigned *b, unsigned *pending, unsigned *failed) {
    return scan(h, "remapping", "%u", pending, 0);
}
int nvmlDeviceGetP2PStatus(handle one, handle other, int index, unsigned *status) {
    char first[SIZE], second[SIZE];
    *status = index != 2 || ask(one, "nvlink", first) || ask(other, "nvlink", second) || strcmp(first, second);
    return OK;
}

struct field { unsigned id, scope; long long time, latency; unsigned type, code; u64 value; };
int nvmlDeviceGetFieldValues(handle h, int count, struct field *out) {
    out->code = out->id == 230 ? scan(h, "recovery", "%llu", &out->value, 0) : NOT_SUPPORTED;
    return OK;
}

int nvmlDeviceGetMigMode(handle h, unsigned *now, unsigned *next) { return scan(h, "mig", "%u", now, 0); }
int nvmlDeviceGetMaxMigDeviceCount(handle h, unsigned *out) { *out = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(handle h, unsigned index, handle *out) {
    char name[16];
    snprintf(name, sizeof name, "%u", index);
    return open_folder(h, name, out);
}
int nvmlDeviceGetComputeInstanceId(handle h, unsigned *out) { return scan(h, "compute", "%u", out, 0); }
int nvmlDeviceGetGpuInstanceId(handle h, unsigned *out) { return scan(h, "instance", "%u", out, 0); }
int nvmlDeviceGetAttributes_v2(handle h, unsigned *out) { return scan(h, "multiprocessors", "%u", out, 0); }

/* An XID is a file `xid` that holds its number and perhaps a GPU instance. It is told once. */
struct event { handle device; u64 type, data; unsigned gpu_instance, compute_instance; };
int nvmlEventSetCreate(void **set) { *set = watched; return OK; }
int nvmlDeviceRegisterEvents(handle h, u64 types, void *set) {
    if (types & 8) watched[watched_count++] = h;
    return OK;
}
int nvmlEventSetWait_v2(void *set, struct event *out, unsigned milliseconds) {
    char text[SIZE], path[2 * SIZE];
    for (int index = 0; index < watched_count; index++) {
        if (read_file(watched[index], "xid", text)) continue;
        *out = (struct event){watched[index], 8, 0, -1, -1};
        sscanf(text, "%llu %u", &out->data, &out->gpu_instance);
        snprintf(path, sizeof path, "%s/xid", watched[index]);
        unlink(path);
        return OK;
    }
    usleep(milliseconds * 1000);
    return TIMEOUT;
}
