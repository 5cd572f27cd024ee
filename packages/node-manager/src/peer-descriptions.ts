import { toHex } from '@chainmesh/core'
import type { Ban } from './admission/ban-list.js'
import type { ConnectedPeer } from './connected-peers.js'
import type { Change } from './peer-stats.js'

/**
 * The request size for a reported weight, and the default of `pick`: large enough for throughput to matter as well as
 * latency.
 */
export const TYPICAL_REQUEST_BYTES: number = 64 * 1024

/** The maximum number of drops, and of bans, in a description. */
export const MAX_DESCRIBED_ENTRIES = 64

/** Times are Unix times in milliseconds. `null` means unknown. */
export interface PeerRow {
  id: string
  address: string
  direction: 'inbound' | 'outbound'
  /** The software that the peer claims to run. Safe to print, as are `capabilities`. */
  agent: string | null
  capabilities: string[]
  joinedAt: number
  trusted: boolean
  /** Proven good, and so exempt from bans and limits on its IP address. */
  proven: boolean
  /** As claimed by the peer, like `head` and `chainWeight`. */
  height: number | null
  head: string | null
  /** In decimal. */
  chainWeight: string | null
  /** The expected response time for 64 KiB in milliseconds, including penalties. Lower is better. */
  weight: number
  /** In bytes per second, as measured on responses that were large or slow enough to show it. */
  speed: number | null
  roundTripMs: number | null
  /** Local wall time minus the peer's, less the uncertainty of the measurement. */
  clockOffsetMs: number | null
  askedAt: number | null
  progressAt: number | null
  timeouts: number
  errors: number
  /** The reason of the last request that failed or was declined. That raises `weight`, but is no penalty. */
  lastFailure: string | null
  /** The most recent penalties, oldest first. */
  changes: Change[]
}

/** A node that disconnected, was disconnected or was rejected. */
export interface Drop {
  peer: string
  address: string
  at: number
  /** Which side sent the goodbye, or `null` if the connection failed. */
  by: 'us' | 'them' | null
  code: string
  /** Safe to print. */
  reason: string
}

/** Plain data, ready for `JSON.stringify`. */
export interface PeersDescription {
  peers: PeerRow[]
  /** Connected nodes that only serve addresses, and are not peers. */
  bootstrapNodes: PeerRow[]
  /** Newest first, as are `bans`. */
  drops: Drop[]
  bans: Ban[]
}

/** The most recent drops, newest first. */
export class DropLog {
  #entries: Array<{ drop: Drop; wasAdmitted: boolean }> = []

  /** Repeated rejections of one node with the same code share one entry, so that they do not evict the others. */
  add(drop: Drop, wasAdmitted: boolean): void {
    const retainedEntries = this.#entries.filter(
      entry => wasAdmitted || entry.wasAdmitted || entry.drop.peer !== drop.peer || entry.drop.code !== drop.code
    )
    this.#entries = [{ drop, wasAdmitted }, ...retainedEntries].slice(0, MAX_DESCRIBED_ENTRIES)
  }

  list(): Drop[] {
    return this.#entries.map(({ drop }) => ({ ...drop }))
  }
}

export function describePeer(
  { id, connection, session, joinedAt, peer: { head, agent, capabilities }, stats }: ConnectedPeer,
  { isTrusted, isProven, now, wallTime }: { isTrusted: boolean; isProven: boolean; now: number; wallTime: number }
): PeerRow {
  // Stats use monotonic time. The offset is in whole seconds, so that timestamps do not jitter between calls.
  const clockOffsetMs = Math.round((wallTime - now) / 1000) * 1000
  const toWallTime = (monotonicTime: number): number => Math.round(monotonicTime) + clockOffsetMs
  return {
    id,
    address: connection.remoteAddr.toString(),
    direction: session.isOutbound ? 'outbound' : 'inbound',
    agent: agent ?? null,
    capabilities: [...capabilities],
    joinedAt: toWallTime(joinedAt),
    trusted: isTrusted,
    proven: isProven,
    height: head?.height ?? null,
    head: head === undefined ? null : toHex(head.hash),
    chainWeight: head?.weight.toString() ?? null,
    weight: Math.round(stats.getExpectedMs(TYPICAL_REQUEST_BYTES, now)),
    speed: roundOrNull(stats.getBytesPerSecond()),
    roundTripMs: roundOrNull(stats.roundTripMs),
    clockOffsetMs: session.remoteClock.getOffsetMs(now, wallTime) ?? null,
    askedAt: stats.askedAt === undefined ? null : toWallTime(stats.askedAt),
    progressAt: stats.progressAt === undefined ? null : toWallTime(stats.progressAt),
    timeouts: stats.timeouts,
    errors: stats.errors,
    lastFailure: stats.lastFailure ?? null,
    changes: stats.changes.map(change => ({ ...change, at: toWallTime(change.at) }))
  }
}

function roundOrNull(value: number | undefined): number | null {
  return value === undefined ? null : Math.round(value)
}
