/** The actions that an application or an operator takes on one peer. */
import { asError, ChainmeshError, printable } from '@chainmesh/core'
import { getWallTime } from '@chainmesh/core/internal'
import { createBanGoodbye } from './admission/admission-policy.js'
import { createTarget } from './discovery/dial-planner.js'
import type { ConfiguredAddress } from './discovery/dial-planner.js'
import type { NodeManagerParts } from './node-manager-parts.js'
import type { BanEvidence, Peer } from '@chainmesh/core'

export async function addPeer(parts: NodeManagerParts, address: ConfiguredAddress): Promise<Peer> {
  const { clock, dialler, registry, admissionPolicy } = parts
  const createStoppedError = (): Error => new ChainmeshError('STOPPED', 'the node manager is not running')
  if (!dialler.isRunning) throw createStoppedError()
  const target = createTarget(address)
  if (target.peer !== undefined) {
    const ban = admissionPolicy.bans.get(target.peer, getWallTime(clock))
    if (ban !== undefined)
      throw new ChainmeshError('BANNED', createBanGoodbye(ban, getWallTime(clock), `peer ${target.peer} is `).reason)
    // The handshake of a probe or of another dial would be mistaken for this one's.
    const connectedPeer = await parts.waitForPeer(target.peer)
    if (connectedPeer !== undefined) return connectedPeer.peer
    if (!dialler.isRunning) throw createStoppedError()
  }
  const session = await dialler.runUnplannedDial({ target, intent: 'join', isManual: true }).catch((cause: unknown) => {
    if (!dialler.isRunning) throw createStoppedError()
    const message = `cannot dial ${address.addresses[0]}: ${asError(cause).message}`
    throw new ChainmeshError('DIAL_FAILED', printable(message, 1000), { cause })
  })
  if (session === undefined) throw createStoppedError()
  const connectedPeer = registry.get(session.peer)
  if (connectedPeer !== undefined) return connectedPeer.peer
  const { code, reason, by } = session.outcome!
  const event = by === 'them' ? 'was rejected by' : 'did not admit'
  throw new ChainmeshError(code, `this node ${event} ${session.peer}: ${printable(reason, 1000)}`)
}

export function dropPeer(parts: NodeManagerParts, peer: string, reason: string): boolean {
  if (parts.registry.get(peer) === undefined) return false
  parts.disconnectPeer(peer, parts.admissionPolicy.dropPeer(peer, reason, getWallTime(parts.clock)))
  return true
}

/** `report` is the cause of an automatic ban. */
export function banPeer(
  parts: NodeManagerParts,
  peer: string,
  reason: string,
  durationMs: number,
  report?: { evidence?: BanEvidence }
): void {
  const { clock, registry, admissionPolicy, dialler, reaper } = parts
  const wallTime = getWallTime(clock)
  const { origin } = registry.getStats(peer)
  const previousBan = admissionPolicy.bans.get(peer, wallTime)
  // Other protocols, such as gossipsub, may forward what they cannot validate, and have their own penalties.
  const isHandshakeOnly =
    report !== undefined && origin === undefined && (previousBan === undefined || previousBan.handshakeOnly === true)
  const ban = admissionPolicy.banPeer(peer, origin, reason, durationMs, wallTime, report?.evidence)
  if (isHandshakeOnly) ban.handshakeOnly = true
  else delete ban.handshakeOnly
  dialler.scheduleDials()
  parts.disconnectPeer(peer, createBanGoodbye(ban, wallTime))
  if (!isHandshakeOnly) reaper.closeBannedPeer(peer)
}

export function unbanPeer({ clock, admissionPolicy, planner, dialler }: NodeManagerParts, peer: string): boolean {
  const wasBanned = admissionPolicy.unbanPeer(peer, getWallTime(clock))
  planner.resetBackoff(peer)
  dialler.scheduleDials()
  return wasBanned
}
