/* NVML and nvcuda of a driver 551.61 with one RTX 4090. */
#include <string.h>

int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text) { strcpy(text, "551.61"); return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 12040; return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, void **device) { *device = device; return 0; }
int nvmlDeviceGetName(void *device, char *text) { strcpy(text, "NVIDIA GeForce RTX 4090"); return 0; }
int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) { *major = 8; *minor = 9; return 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
