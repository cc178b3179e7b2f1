#include "drivers/runtime/dispatch.hpp"

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <xsimd/xsimd.hpp>

namespace sf {
namespace {

// Each test lists every extension that CMakeLists.txt enables for that instruction set, or that
// those flags imply. A virtual machine can mask any one of them.
Isa detect_isa() {
#ifdef SF_HAS_AVX
  const xsimd::x86_cpu_features cpu;
  if (!(cpu.sse3() && cpu.ssse3() && cpu.sse4_1() && cpu.sse4_2() && cpu.popcnt() && cpu.avx() &&
        cpu.avx2() && cpu.fma3() && cpu.bmi1() && cpu.bmi2())) {
    return Isa::baseline;
  }
  constexpr auto kAvx512vl = xsimd::x86_cpuid_leaf7::ebx(31);  // xsimd has no name for it
  if (!(cpu.avx512f() && cpu.avx512cd() && cpu.avx512dq() && cpu.avx512bw() &&
        xsimd::x86_cpuid_leaf7::read().all_bits_set<kAvx512vl>())) {
    return Isa::avx2;
  }
  return cpu.avx512vnni_bw() ? Isa::avx512_vnni : Isa::avx512;
#else
  return Isa::baseline;
#endif
}

const Isa detected = detect_isa();
// VNNI is not chosen by name: it comes with AVX-512.
const Isa fastest = std::min(detected, Isa::avx512);
std::atomic<Isa> active{fastest};
std::atomic<bool> vnni_allowed{true};

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names{"baseline", "avx2", "avx512"};
  names.resize(int(fastest) + 1);
  return names;
}

Isa active_isa() { return active.load(std::memory_order_relaxed); }

std::string active_isa_name() { return supported_isas()[int(active_isa())]; }

bool uses_vnni() { return vnni_allowed && detected == Isa::avx512_vnni; }

void allow_vnni(bool allowed) { vnni_allowed = allowed; }

void set_isa(const std::string& name) {
  const auto names = supported_isas();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    std::string message = "The instruction set '" + name + "' is not one that this CPU runs:";
    for (const auto& supported : names) message += " " + supported;
    throw std::invalid_argument(message);
  }
  active = Isa(found - names.begin());
}

}  // namespace sf
