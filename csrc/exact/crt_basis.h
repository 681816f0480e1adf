// The primes below 256 that one product works modulo, and the constants that go with them.
#pragma once

#include <cmath>

#include "device/arithmetic.h"

namespace jaxsolve {

// Long integers are multiplied in chunks of this many words.
inline constexpr int kChunkWords = 4;
// Sums of this many products of residues, each at most 125 in magnitude, fit in 32 bits.
inline constexpr int64_t kMaxCrtDepth = 1 << 17;
// Enough for such sums of products of two chunks.
inline constexpr int kMaxPrimes = 39;
inline constexpr int kMaxCrtWords = 9;

struct SmallPrime {
  uint32_t value;
  uint32_t reciprocal;  // floor(2^32 / value)

  JAXSOLVE_INLINE uint32_t reduce(uint32_t x) const {
    const uint32_t rest = x - simt::multiply_high(x, reciprocal) * value;
    return rest < value ? rest : rest - value;
  }
};

// These two are kernel arguments, so each must stay below 4 KB.
struct ResidueTable {
  int count;
  struct {
    SmallPrime prime;
    uint32_t half_word_weights[2 * kChunkWords];  // 2^(16 i)
    uint32_t sign_weight;                         // -2^(32 kChunkWords)
  } rows[kMaxPrimes];
};

struct RecombinationTable {
  int count, words;
  uint32_t product[kMaxCrtWords];
  struct {
    SmallPrime prime;
    uint32_t bias;                    // a multiple of the prime that makes any sum positive
    float fraction;                   // 1 / prime
    uint32_t cofactor[kMaxCrtWords];  // product / prime
    uint32_t cofactor_inverse;
  } rows[kMaxPrimes];
};

struct CrtBasis {
  ResidueTable residues = {};
  RecombinationTable recombination = {};

  // The fewest primes whose product is at least 2^bits.
  explicit CrtBasis(double bits) {
    int count = 0;
    double covered = 0;
    for (uint32_t candidate = 251; covered < bits; candidate -= 2) {
      if (!is_prime(candidate)) continue;
      const SmallPrime prime = {candidate, ~uint32_t{0} / candidate};
      residues.rows[count].prime = recombination.rows[count].prime = prime;
      covered += std::log2(candidate);
      ++count;
    }
    residues.count = recombination.count = count;
    recombination.words = int(covered / 32) + 1;
    multiply_all_but(count, recombination.product);
    for (int i = 0; i < count; ++i) {
      fill_weights(i);
      fill_cofactor(i);
    }
  }

 private:
  static bool is_prime(uint32_t odd) {
    for (uint32_t divisor = 3; divisor * divisor <= odd; divisor += 2) {
      if (odd % divisor == 0) return false;
    }
    return true;
  }

  void multiply_all_but(int skipped, uint32_t (&words)[kMaxCrtWords]) const {
    words[0] = 1;
    for (int i = 0; i < residues.count; ++i) {
      if (i == skipped) continue;
      uint64_t carry = 0;
      for (uint32_t& word : words) {
        carry += uint64_t{word} * residues.rows[i].prime.value;
        word = uint32_t(carry);
        carry >>= 32;
      }
    }
  }

  void fill_weights(int i) {
    auto& row = residues.rows[i];
    uint32_t power = 1;
    for (uint32_t& weight : row.half_word_weights) {
      weight = power;
      power = (power << 16) % row.prime.value;
    }
    row.sign_weight = row.prime.value - power;
  }

  void fill_cofactor(int i) {
    auto& row = recombination.rows[i];
    const uint32_t prime = row.prime.value;
    row.bias = (uint32_t{1} << 31) / prime * prime;
    row.fraction = 1.0f / prime;
    multiply_all_but(i, row.cofactor);
    uint64_t residue = 0;
    for (int w = kMaxCrtWords - 1; w >= 0; --w) residue = (residue << 32 | row.cofactor[w]) % prime;
    while (row.cofactor_inverse * residue % prime != 1) ++row.cofactor_inverse;
  }
};

}  // namespace jaxsolve
