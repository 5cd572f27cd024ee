/** Bitcoin's rules for a header: its work, its difficulty and its time. They follow Bitcoin Core's `pow.cpp`. */
import { crypto } from 'bitcoinjs-lib'
import { equalBytes, invalid, refused, toHex } from 'chainmesh'
import { createMainnetGenesis } from './mainnet-genesis.js'
import type { HeaderContext, Invalid, Refused } from 'chainmesh'

export const HEADER_BYTES = 80
/** Difficulty 1, the easiest target on mainnet and the testnets. */
const MAINNET_LIMIT_BITS = 0x1d00ffff
const REGTEST_LIMIT_BITS = 0x207fffff
/** One adjustment changes the target by at most this factor. */
const MAX_ADJUSTMENT = 4
/** A block's time must exceed the median time of this many ancestors. */
const MEDIAN_TIME_BLOCKS = 11
const MAX_FUTURE_SECONDS = 2 * 60 * 60

export interface ConsensusParameters {
  /** The easiest target. */
  powLimit: bigint
  /** `fixed` on regtest. `unchecked` if the first block's height is unknown, and on the testnets, whose rules differ. */
  difficulty: 'retarget' | 'fixed' | 'unchecked'
  /** The number of blocks between adjustments, and the seconds that they should take. */
  retargetInterval: number
  targetTimespan: number
}

const readUint32 = (header: Uint8Array, offset: number): number =>
  new DataView(header.buffer, header.byteOffset).getUint32(offset, true)
const getTime = (header: Uint8Array): number => readUint32(header, 68)
const getBits = (header: Uint8Array): number => readUint32(header, 72)

export const hashHeader = (header: Uint8Array): Uint8Array => crypto.hash256(header.subarray(0, HEADER_BYTES))

/** Bitcoin displays and compares hashes in reverse byte order. */
export const formatHash = (hash: Uint8Array): string => toHex(Uint8Array.from(hash).reverse())

/** `bits` is a floating-point number: a byte count, a sign bit, and a mantissa of 23 bits. */
export function decodeTarget(bits: number): bigint {
  const magnitude = BigInt(bits & 0x7fffff) << BigInt(8 * ((bits >>> 24) - 3))
  return (bits & 0x800000) === 0 ? magnitude : -magnitude
}

export function encodeTarget(target: bigint): number {
  // One more bit, so that the sign bit stays clear.
  const byteCount = Math.ceil((target.toString(2).length + 1) / 8)
  return byteCount * 2 ** 24 + Number(target >> BigInt(8 * (byteCount - 3)))
}

/** The expected number of hashes, so that fork choice is by work and not by length. */
export const getWork = (header: Uint8Array): bigint => (1n << 256n) / (decodeTarget(getBits(header)) + 1n)

export function getConsensusParameters(genesis: Uint8Array): ConsensusParameters {
  const bits = getBits(genesis)
  const [mainnetLimit, genesisTarget] = [decodeTarget(MAINNET_LIMIT_BITS), decodeTarget(bits)]
  const hasParent = genesis.subarray(4, 36).some(byte => byte !== 0)
  const isTestnet = bits === MAINNET_LIMIT_BITS && !equalBytes(genesis, createMainnetGenesis())
  return {
    powLimit: genesisTarget > mainnetLimit ? genesisTarget : mainnetLimit,
    difficulty: hasParent || isTestnet ? 'unchecked' : bits === REGTEST_LIMIT_BITS ? 'fixed' : 'retarget',
    retargetInterval: 2016,
    targetTimespan: 14 * 24 * 60 * 60
  }
}

function getRequiredBits({ height, getHeader }: HeaderContext, parameters: ConsensusParameters): number {
  const { difficulty, retargetInterval, targetTimespan, powLimit } = parameters
  const parent = getHeader(height - 1)
  if (difficulty === 'fixed' || height % retargetInterval !== 0) return getBits(parent)
  // This spans 2,015 block intervals, not 2,016. The off-by-one error is part of the consensus.
  const actualTimespan = getTime(parent) - getTime(getHeader(height - retargetInterval))
  const timespan = Math.min(Math.max(actualTimespan, targetTimespan / MAX_ADJUSTMENT), targetTimespan * MAX_ADJUSTMENT)
  const target = (decodeTarget(getBits(parent)) * BigInt(timespan)) / BigInt(targetTimespan)
  return encodeTarget(target > powLimit ? powLimit : target)
}

function getMedianTimePast({ height, getHeader }: HeaderContext): number {
  const length = Math.min(height, MEDIAN_TIME_BLOCKS)
  const times = Array.from({ length }, (_, depth) => getTime(getHeader(height - 1 - depth)))
  return times.sort((a, b) => a - b)[Math.floor(length / 2)]!
}

export function checkWork(header: Uint8Array, { powLimit }: ConsensusParameters): Invalid | undefined {
  const target = decodeTarget(getBits(header))
  const describeBits = (): string => `bits 0x${getBits(header).toString(16)}`
  if (target > powLimit) return invalid('EASY_TARGET', `target ${describeBits()} are easier than the network allows`)
  const hasWork = target > 0n && BigInt(`0x${formatHash(hashHeader(header))}`) <= target
  return hasWork ? undefined : invalid('BAD_WORK', `block hash is above its target, ${describeBits()}`)
}

export function checkDifficulty(
  header: Uint8Array,
  context: HeaderContext,
  parameters: ConsensusParameters
): Invalid | undefined {
  if (parameters.difficulty === 'unchecked') return undefined
  const [bits, requiredBits] = [getBits(header), getRequiredBits(context, parameters)]
  if (bits === requiredBits) return undefined
  return invalid('BAD_DIFFICULTY', `expected bits 0x${requiredBits.toString(16)}, got 0x${bits.toString(16)}`)
}

export function checkTime(
  header: Uint8Array,
  context: HeaderContext,
  parameters: ConsensusParameters
): Invalid | Refused | undefined {
  const time = getTime(header)
  // A chain that starts after the real genesis lacks some ancestors of its first blocks.
  const hasAncestors = parameters.difficulty !== 'unchecked' || context.height >= MEDIAN_TIME_BLOCKS
  if (hasAncestors && time <= getMedianTimePast(context))
    return invalid('TIME_TOO_OLD', `time ${time} is not after the median of the last ${MEDIAN_TIME_BLOCKS} blocks`)
  // The header may pass later, and the local clock may be wrong, so its sender is not at fault.
  if (time > Date.now() / 1000 + MAX_FUTURE_SECONDS)
    return refused('TIME_TOO_NEW', `time ${time} is more than two hours ahead of the local clock`)
  return undefined
}
