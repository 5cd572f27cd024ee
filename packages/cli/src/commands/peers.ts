import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { callAsAdmin, callLocalNode } from '../cookie-client.js'
import { formatTimestamp, printLine, printResult } from '../output.js'
import { MAX_LISTED_ROWS } from './queries.js'
import type { ClientOptions } from './queries.js'
import type {
  PeerAddResult,
  PeerBanResult,
  PeerDropResult,
  PeersDescription,
  PeerUnbanResult
} from '@chainmesh/node/rpc-client'
import type { Command } from 'commander'

export type PeersAction = 'list' | 'add' | 'drop' | 'ban' | 'unban'

export interface PeersOptions extends ClientOptions {
  /** In milliseconds. */
  duration?: number
  reason?: string
}

export async function runPeers(action: PeersAction, target: string | undefined, command: Command): Promise<void> {
  const options = command.opts<PeersOptions>()
  // In a variable or the config file, it is the default of every ban.
  if (action !== 'ban' && command.getOptionValueSource('duration') === 'cli')
    throw new ChainmeshError('BAD_OPTION', `--duration applies only to peers ban, not to peers ${action}`)
  if (action === 'list') {
    if (target === undefined) return listPeers(options)
    throw new ChainmeshError('BAD_OPTION', `peers list takes no argument, but was given "${target}"`)
  }
  if (target === undefined)
    throw new ChainmeshError('BAD_OPTION', `peers ${action} needs ${action === 'add' ? 'a multiaddr' : 'a peer id'}`)
  return { add: addPeer, drop: dropPeer, ban: banPeer, unban: unbanPeer }[action](target, options)
}

async function addPeer(address: string, options: PeersOptions): Promise<void> {
  const result = await callAsAdmin<PeerAddResult>(options, 'peers_add', { address })
  printResult(options, result, [['connected', result.peer]])
}

async function dropPeer(peer: string, options: PeersOptions): Promise<void> {
  const result = await callAsAdmin<PeerDropResult>(options, 'peers_drop', { peer, reason: options.reason })
  if (!result.dropped) throw new ChainmeshError('NOT_FOUND', `the peer ${result.peer} is not connected`)
  printResult(options, result, [['dropped', result.peer]])
}

async function banPeer(peer: string, options: PeersOptions): Promise<void> {
  const { duration: durationMs, reason } = options
  const result = await callAsAdmin<PeerBanResult>(options, 'peers_ban', { peer, reason, durationMs })
  printResult(options, result, [
    ['banned', result.peer],
    ['until', result.until === null ? null : formatTimestamp(result.until)],
    ['reason', result.reason]
  ])
}

async function unbanPeer(peer: string, options: PeersOptions): Promise<void> {
  const result = await callAsAdmin<PeerUnbanResult>(options, 'peers_unban', { peer })
  if (!result.unbanned) throw new ChainmeshError('NOT_FOUND', `the peer ${result.peer} is not banned`)
  printResult(options, result, [['unbanned', result.peer]])
}

async function listPeers(options: ClientOptions): Promise<void> {
  const result = await callLocalNode<PeersDescription>(options, 'node_peers')
  printResult(options, result, [
    ['PEER', 'DIRECTION', 'HEIGHT', 'WEIGHT', 'ADDRESS', 'LAST PENALTY'],
    ...result.peers.map(peer => [
      peer.id,
      peer.direction,
      peer.height,
      peer.weight,
      stripPeerId(peer.address),
      peer.changes.at(-1)?.reason ?? null
    ]),
    ...result.bootstrapNodes.map(peer => [peer.id, peer.direction, 'bootstrap', null, stripPeerId(peer.address), null])
  ])
  if (options.json === true || result.drops.length + result.bans.length === 0) return
  printLine('')
  printResult(options, result, [
    ...result.drops.slice(0, MAX_LISTED_ROWS).map(({ peer, reason }) => ['dropped', peer, reason]),
    ...result.bans
      .slice(0, MAX_LISTED_ROWS)
      .map(({ peer, reason, until }) => ['banned', peer, `${reason} (until ${formatTimestamp(until)})`])
  ])
}

function stripPeerId(address: string): string {
  return address.replace(/\/p2p\/\w+$/, '')
}
