/** The RPC methods over the node manager. All but `node_peers` change its state, and so require the cookie. */
import { ChainmeshError, printable } from '@chainmesh/core'
import { peerIdFromString } from '@libp2p/peer-id'
import { multiaddr } from '@multiformats/multiaddr'
import { formatParam } from './params.js'
import type { MethodWithContext } from './dispatch.js'
import type { PeerAddResult, PeerBanResult, PeerDropResult, PeerUnbanResult } from './messages.js'
import type { NodeManager } from '@chainmesh/node-manager'

// A century: any longer ban is permanent in effect, and its end must be a valid `Date`.
const MAX_BAN_MS = 100 * 365 * 24 * 3_600_000

type Params = Record<string, unknown>

export function createPeerMethods(
  getNodeManager: () => NodeManager,
  getLocalPeerId: () => string
): Record<string, MethodWithContext> {
  return {
    node_peers: () => getNodeManager().describe(),

    peers_add: createAdminMethod(['address'], async (params): Promise<PeerAddResult> => {
      const { id } = await getNodeManager().addPeer(parseAddressParam(params))
      return { peer: id }
    }),

    peers_drop: createAdminMethod(['peer', 'reason'], (params): PeerDropResult => {
      const peer = parsePeerParam(params)
      return { peer, dropped: getNodeManager().dropPeer(peer, parseReasonParam(params) ?? 'dropped by the operator') }
    }),

    peers_ban: createAdminMethod(['peer', 'reason', 'durationMs'], (params): PeerBanResult => {
      const nodeManager = getNodeManager()
      const peer = parsePeerParam(params)
      if (peer === getLocalPeerId()) throw new ChainmeshError('BAD_PARAMS', `"peer" is this node's own id, ${peer}`)
      nodeManager.ban(peer, parseReasonParam(params) ?? 'banned by the operator', parseDurationParam(params))
      const ban = nodeManager.describe().bans.find(entry => entry.peer === peer)
      return { peer, until: ban?.until ?? null, reason: ban?.reason ?? null }
    }),

    peers_unban: createAdminMethod(['peer'], (params): PeerUnbanResult => {
      const peer = parsePeerParam(params)
      return { peer, unbanned: getNodeManager().unban(peer) }
    })
  }
}

/** Rejects unknown parameters, because a misspelt `durationMs` would silently select the default. */
function createAdminMethod(paramNames: string[], runMethod: (params: Params) => unknown): MethodWithContext {
  return (params, context) => {
    context.requireAdmin()
    const unknownName = Object.keys(params).find(name => !paramNames.includes(name))
    if (unknownName === undefined) return runMethod(params)
    throw new ChainmeshError(
      'BAD_PARAMS',
      `unknown parameter ${formatParam(unknownName)}; expected ${paramNames.join(', ')}`
    )
  }
}

/** Returns the canonical form of a peer id, or of the last one in a multiaddr. */
function parsePeerParam({ peer }: Params): string {
  try {
    return peerIdFromString((peer as string).trim().replace(/^\/(.*\/)?p2p\//, '')).toString()
  } catch {
    throw new ChainmeshError(
      'BAD_PARAMS',
      `"peer" must be a peer id like 12D3KooW..., or a multiaddr that ends in one, not ${formatParam(peer)}`
    )
  }
}

function parseAddressParam({ address }: Params): string {
  try {
    const text = (address as string).trim()
    if (multiaddr(text).getComponents()[0]!.name !== 'p2p') return text
  } catch {
    // Reported below, like an address without a host.
  }
  throw new ChainmeshError(
    'BAD_PARAMS',
    `"address" must be a multiaddr like /ip4/127.0.0.1/tcp/4001, not ${formatParam(address)}`
  )
}

function parseReasonParam({ reason }: Params): string | undefined {
  if (reason === undefined || reason === null) return undefined
  if (typeof reason === 'string') return printable(reason.trim()) || undefined
  throw new ChainmeshError('BAD_PARAMS', `"reason" must be a string, not ${formatParam(reason)}`)
}

function parseDurationParam({ durationMs }: Params): number | undefined {
  if (durationMs === undefined || durationMs === null) return undefined
  if (typeof durationMs === 'number' && durationMs >= 1 && durationMs <= MAX_BAN_MS) return durationMs
  throw new ChainmeshError(
    'BAD_PARAMS',
    `"durationMs" must be a number from 1 to ${MAX_BAN_MS} (100 years), not ${formatParam(durationMs)}`
  )
}
