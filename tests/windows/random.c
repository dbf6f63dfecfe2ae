/* Wine 8 lacks bcryptprimitives.dll, from which every extension that is written in Rust imports this function. */
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T size) { return RtlGenRandom(data, size); }
