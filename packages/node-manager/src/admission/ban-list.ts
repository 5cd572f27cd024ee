import { printable } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'

// Peer ids cost nothing to generate, so the list is bounded. At capacity, the oldest ban is evicted.
const MAX_BANS = 10_000

export interface Ban {
  peer: string
  /** The peer's public IP address. Other peers at this address are rejected too, unless they are proven good. */
  address?: string
  reason: string
  /** Unix time in milliseconds, as is `until`. */
  at: number
  until: number
  /** Set for an automatic ban of a host that was never a peer, as over gossipsub. It keeps its connections. */
  handshakeOnly?: boolean
}

/** Temporary bans, by peer id and by IP address. Every `now` is a wall time, because bans are stored. */
export class BanList {
  readonly #bansByPeer = new LRUCache<string, Ban>({ max: MAX_BANS })
  readonly #bansByAddress = new LRUCache<string, Ban>({ max: MAX_BANS })

  /** Never shortens an active ban. Returns the ban that is active afterwards. */
  add(peer: string, reason: string, durationMs: number, now: number, address?: string): Ban {
    const until = Math.min(Math.ceil(now + durationMs), Number.MAX_SAFE_INTEGER)
    const activeBan = this.get(peer, now)
    if (activeBan !== undefined && activeBan.until >= until) return activeBan
    const ban = {
      peer,
      ...(address === undefined ? {} : { address }),
      reason: printable(reason),
      at: Math.round(now),
      until
    }
    this.restore(ban)
    return ban
  }

  restore(ban: Ban): void {
    this.#bansByPeer.set(ban.peer, ban)
    this.#indexByAddress(ban)
  }

  /** An address stays banned while another peer's ban covers it. */
  delete(peer: string): void {
    this.#bansByPeer.delete(peer)
    const addresses = new Set(
      this.#bansByAddress
        .values()
        .filter(ban => ban.peer === peer)
        .map(ban => ban.address)
    )
    for (const address of addresses) this.#bansByAddress.delete(address!)
    for (const ban of this.#bansByPeer.values()) if (addresses.has(ban.address)) this.#indexByAddress(ban)
  }

  getByAddress(address: string | undefined, now: number): Ban | undefined {
    return filterActive(address === undefined ? undefined : this.#bansByAddress.peek(address), now)
  }

  get(peer: string, now: number): Ban | undefined {
    return filterActive(this.#bansByPeer.peek(peer), now)
  }

  /** Newest first. */
  list(now: number): Ban[] {
    return [...this.#bansByPeer.values()].filter(ban => filterActive(ban, now) !== undefined)
  }

  #indexByAddress(ban: Ban): void {
    if (ban.address !== undefined && ban.until > (this.#bansByAddress.peek(ban.address)?.until ?? 0))
      this.#bansByAddress.set(ban.address, ban)
  }
}

/** A ban that starts in the future was made before the clock was set back. It is moved, and keeps its duration. */
function filterActive(ban: Ban | undefined, now: number): Ban | undefined {
  if (ban === undefined) return undefined
  const excessMs = ban.at - Math.ceil(now)
  if (excessMs > 0) Object.assign(ban, { at: ban.at - excessMs, until: ban.until - excessMs })
  return ban.until > now ? ban : undefined
}
