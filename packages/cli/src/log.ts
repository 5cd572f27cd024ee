/** Logs the events of a running node. */
import { ChainmeshError, printable, toHex } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { pino } from 'pino'
import { estimateRemainingSeconds, formatSyncBar } from './sync-progress.js'
import type { Terminal } from './terminal.js'
import type { BlockSync } from '@chainmesh/block-sync'
import type { GossipBridge } from '@chainmesh/gossip-bridge'
import type { Equivocation } from '@chainmesh/ledger'
import type { ChainmeshNode } from '@chainmesh/node'
import type { Drop, NodeManager } from '@chainmesh/node-manager'
import type { ZmqPublisher } from '@chainmesh/zmq'
import type { Logger } from 'pino'

/** Limits the rate of progress lines during a long sync. */
const SYNC_LOG_INTERVAL_MS = 2000
/** Exceeds the node manager's longest back-off, so a failure that has not recurred for this long has ended. */
const WARNING_TTL_MS = 2 * 60 * 60_000
/** Remote peers can create any number of keys. This is many times the number of peers that a node dials. */
const MAX_WARNING_KEYS = 4096

/** Concurrently produced blocks cause shallower reorganisations in normal operation. */
const MIN_DEEP_REORG_BLOCKS = 4

export interface LogOptions {
  logLevel: string
  logFormat: 'auto' | 'text' | 'json'
}

/** Creates a logger on standard error. `terminal` is set only if that is an interactive terminal. */
export async function createLogger({
  logLevel: level,
  logFormat
}: LogOptions): Promise<{ log: Logger; terminal?: Terminal }> {
  const { isTTY } = process.stderr
  if (logFormat === 'json' || (logFormat === 'auto' && !isTTY)) return { log: pino({ level }, process.stderr) }
  const terminal = new (await import('./terminal.js')).Terminal()
  return { log: pino({ level }, terminal), terminal: isTTY && process.env.TERM !== 'dumb' ? terminal : undefined }
}

/** A `ChainmeshError` has a message for the operator, and is logged at `level` without a stack trace. */
export function createErrorLogger(log: Logger, level: 'warn' | 'error'): (error: Error) => void {
  return error => {
    if (error instanceof ChainmeshError) log[level]({ code: error.code }, printable(error.message, 1000))
    else log.error({ err: error }, 'internal error')
  }
}

export function logPeers(log: Logger, nodeManager: NodeManager): void {
  const logJoin = ({ id }: { id: string }): void => log.info({ peer: id }, 'peer joined')
  nodeManager.on('join', logJoin)
  nodeManager.on('leave', ({ id }) => log.info({ peer: id }, 'peer left'))
  // Peers that connected before the listeners were added.
  nodeManager.describe().peers.forEach(logJoin)
  logConnectionFailures(log, nodeManager)
}

/** A failure recurs at every retry. Its first occurrence is logged as a warning, and later ones at debug level. */
function createDeduplicatingLogger(log: Logger): (warningKey: string, fields: object, message: string) => void {
  const recentKeys = new LRUCache<string, true>({ max: MAX_WARNING_KEYS, ttl: WARNING_TTL_MS })
  return (warningKey, fields, message) => {
    log[recentKeys.has(warningKey) ? 'debug' : 'warn'](fields, message)
    recentKeys.set(warningKey, true)
  }
}

export function logGossip(log: Logger, bridge: GossipBridge): void {
  const warnOnce = createDeduplicatingLogger(log)
  // A peer can subscribe repeatedly.
  const knownSubscriptions = new LRUCache<string, true>({ max: MAX_WARNING_KEYS })
  bridge.on('subscribed', ({ peer, topic }) => {
    log[knownSubscriptions.has(`${peer} ${topic}`) ? 'debug' : 'info']({ peer, topic }, 'gossip peer subscribed')
    knownSubscriptions.set(`${peer} ${topic}`, true)
  })
  bridge.on('unreachable', failure =>
    warnOnce(failure.address, failure, 'cannot reach a gossip peer, and will keep trying')
  )
  bridge.on('turnedAway', drop => warnOnce(drop.peer, drop, 'turned a gossip peer away'))
  bridge.on('dropped', drop => warnOnce(`${drop.topic} ${drop.code}`, drop, 'could not publish to gossipsub'))
}

/** The node manager has already escaped each `reason`. */
export function logConnectionFailures(log: Logger, nodeManager: NodeManager): void {
  const warnOnce = createDeduplicatingLogger(log)
  const logRejection = ({ peer, address, by, code, reason }: Drop): void => {
    warnOnce(
      `${peer} ${by} ${code}`,
      { peer, address, code, reason },
      by === 'us' ? 'turned a peer away' : 'turned away by a peer'
    )
  }
  nodeManager.on('turnedAway', logRejection)
  nodeManager.on('unreachable', failure =>
    warnOnce(failure.address, failure, 'cannot reach a bootstrap address or trusted peer, and will keep trying')
  )
  // Rejections that occurred before the listeners were added.
  nodeManager
    .describe()
    .drops.filter(drop => drop.by !== null)
    .reverse()
    .forEach(logRejection)
}

/** Shows a progress bar on a terminal, and otherwise logs a line periodically. */
export function logSync(log: Logger, blockSync: BlockSync, terminal: Terminal | undefined): void {
  let startHeight: number | undefined
  let lastLogMs = -Infinity
  blockSync.on('syncing', ({ height }) => {
    startHeight = height
  })
  blockSync.on('progress', progress => {
    const { height, target, blocksPerSecond } = progress
    if (terminal !== undefined && log.isLevelEnabled('info'))
      return terminal.setFooter(formatSyncBar(progress, (startHeight ??= height)))
    if (performance.now() - lastLogMs < SYNC_LOG_INTERVAL_MS) return
    lastLogMs = performance.now()
    log.info(
      { height, target, blocksPerSecond: Math.round(blocksPerSecond), secondsLeft: estimateRemainingSeconds(progress) },
      'syncing'
    )
  })
  blockSync.on('synced', ({ height }) => {
    terminal?.setFooter('')
    log.info({ height }, 'synced')
  })
  if (terminal !== undefined) process.once('exit', () => terminal.setFooter(''))
}

export function logChain(
  log: Logger,
  { chain, services: { blockSync } }: Pick<ChainmeshNode, 'chain' | 'services'>
): void {
  /** A large reorganisation spans several events. Only the last one that disconnects blocks also connects any. */
  let depth = 0
  chain.on('head', ({ head, connected, disconnected }) => {
    depth += disconnected.length
    if (connected.length === 0) return
    const txs = connected.reduce((sum, block) => sum + block.txs.length, 0)
    const fields = { height: head.height, hash: toHex(head.hash), txs }
    if (depth >= MIN_DEEP_REORG_BLOCKS) {
      log.warn({ ...fields, depth, disconnected: depth }, `changed branch: a deep reorganisation undid ${depth} blocks`)
    } else if (depth > 0) {
      log.info({ ...fields, disconnected: depth }, 'changed branch')
    } else {
      // Empty blocks are produced several times a second.
      log[txs > 0 && !blockSync.syncing ? 'info' : 'debug'](fields, 'new head')
    }
    depth = 0
  })
}

/** A key that is used on two nodes equivocates in every slot, so only the first event per authority is a warning. */
export function createEquivocationLogger(log: Logger): (equivocation: Equivocation) => void {
  const warnOnce = createDeduplicatingLogger(log)
  const message = 'equivocation: an authority signed two blocks for one slot, so its key may run on two nodes'
  return equivocation => warnOnce(equivocation.authority, equivocation, message)
}

/** Drops occur in bursts, so only the 1st, 10th, 100th and so on are logged. */
export function logZmq(log: Logger, publisher: ZmqPublisher): void {
  let droppedCount = 0
  publisher.on('wanted', topics => log.debug({ topics }, 'ZMQ subscriptions changed'))
  publisher.on('overrun', backlogBytes => log.warn({ backlogBytes }, 'disconnected a ZMQ subscriber that fell behind'))
  publisher.on('dropped', drop => {
    if (Number.isInteger(Math.log10(++droppedCount)))
      log.warn({ ...drop, dropped: droppedCount }, 'a ZMQ notification was dropped')
  })
}
