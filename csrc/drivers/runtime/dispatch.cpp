#include "drivers/runtime/dispatch.hpp"

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <xsimd/xsimd.hpp>

namespace sf {
namespace {

std::atomic<Isa> active{Isa(supported_isas().size() - 1)};
std::atomic<bool> vnni_allowed{true};

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names{"baseline"};
#ifdef SF_HAS_AVX
  const auto cpu = xsimd::available_architectures();
  if (!cpu.fma3_avx2) return names;
  names.push_back("avx2");
  if (cpu.avx512bw && cpu.avx512dq && cpu.avx512cd) names.push_back("avx512");
#endif
  return names;
}

Isa active_isa() { return active.load(std::memory_order_relaxed); }

std::string active_isa_name() { return supported_isas()[int(active_isa())]; }

bool uses_vnni() { return vnni_allowed && xsimd::available_architectures().avx512vnni_bw; }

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
