// A stand-in for libnvidia-ml.so.1, compiled against go-nvml's copy of nvml.h.
//
// FAKE_GPUS lists four UUIDs, 40 characters each. The GPUs at indexes 0 and 1
// are on a switch and a fabric; 2 has only PCIe, and is still joining a fabric;
// 3 reaches nobody. FAKE_INIT is what nvmlInit returns.
//
// With -DOLD it lacks the newer functions, and with -DBARE nearly all.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

nvmlReturn_t nvmlInit_v2(void) { return getenv("FAKE_INIT") ? atoi(getenv("FAKE_INIT")) : NVML_SUCCESS; }

#ifndef BARE

static int index_of(nvmlDevice_t device) {
	uintptr_t handle;
	memcpy(&handle, &device, sizeof handle);
	return (int)((char *)handle - getenv("FAKE_GPUS"));
}

const char *nvmlErrorString(nvmlReturn_t code) {
	return code == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "Driver/library version mismatch" : "Unknown Error";
}

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int size) {
	snprintf(version, size, "580.65.06");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
	*count = 4;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
	char *handle = getenv("FAKE_GPUS") + index;
	memcpy(device, &handle, sizeof handle);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int size) {
	snprintf(uuid, size, "%.40s", getenv("FAKE_GPUS") + 40 * index_of(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int size) {
	snprintf(name, size, "Fake %d", index_of(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned int link, nvmlEnableState_t *state) {
	if (index_of(device) > 1) return NVML_ERROR_NOT_SUPPORTED;
	if (link >= 12) return NVML_ERROR_INVALID_ARGUMENT;
	*state = link == 3 ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuP2PCapsIndex_t what, nvmlGpuP2PStatus_t *status) {
	int last = what == NVML_P2P_CAPS_INDEX_NVLINK ? 1 : 2;
	*status = index_of(a) <= last && index_of(b) <= last ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
	return NVML_SUCCESS;
}

static const nvmlGpuFabricState_t states[] = {
	NVML_GPU_FABRIC_STATE_COMPLETED, NVML_GPU_FABRIC_STATE_COMPLETED,
	NVML_GPU_FABRIC_STATE_IN_PROGRESS, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED,
};

#define FILL(info) (memset(info->clusterUuid, 0xab, 16), info->cliqueId = 7, info->status = NVML_SUCCESS, info->state = states[index_of(device)])

#ifdef OLD
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
	FILL(info);
	return NVML_SUCCESS;
}
#else
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info) {
	if (info->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	FILL(info);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned int link, nvmlIntNvLinkDeviceType_t *type) {
	*type = link == 0 ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH;
	return NVML_SUCCESS;
}
#endif

#endif
