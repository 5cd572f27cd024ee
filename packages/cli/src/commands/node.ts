import { existsSync } from 'node:fs'
import { ChainmeshError, equalBytes, parseHex, toHex } from '@chainmesh/core'
import { decodeGenesis, genesisHash, openLedger, parseAmount, proposer } from '@chainmesh/ledger'
import { createNode, createStartupServer, fetchGenesis, loadIdentity, parseAddresses } from '@chainmesh/node'
import { openTlsFiles } from '@chainmesh/node/internal/host'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { requireAuthorityKey } from '../authority-key.js'
import { DataDirectory } from '../data-directory.js'
import { ANY_LOOPBACK_PORT } from '../defaults.js'
import { readGenesis, writeGenesis } from '../genesis-file.js'
import { createGossipBridge } from '../gossip.js'
import { findLocalGenesis } from '../local-genesis.js'
import {
  createEquivocationLogger,
  createErrorLogger,
  logChain,
  logGossip,
  logPeers,
  logConnectionFailures,
  logSync,
  logZmq,
  createLogger
} from '../log.js'
import { getPeerLists, splitList } from '../peer-lists.js'
import { createDirectoryMethod, getRpcInit, reloadTokenOnSighup } from '../rpc-server-options.js'
import { getTlsInit, serveUntilShutdown } from '../serve.js'
import { createSnapshotLogger, logSnapshotSync } from '../snapshot-log.js'
import { hasReachedSnapshot, recordPinnedSnapshot } from '../snapshot-pin.js'
import { logState } from '../state-log.js'
import type { GossipOptions } from '../gossip.js'
import type { ServerOptions } from '../serve.js'
import type { GossipBridge } from '@chainmesh/gossip-bridge'
import type { Genesis } from '@chainmesh/ledger'
import type { NodeInit, StartupServer } from '@chainmesh/node'
import type { Logger } from 'pino'

export interface NodeOptions extends ServerOptions, GossipOptions {
  genesis?: string
  network?: string
  bootstrap?: string[]
  propose?: boolean
  minFee: string
  maxPoolBytes?: number
  snapshot?: string
  snapshotInterval?: number
  retainSnapshots?: number
  retainBlocks?: number
  zmqPub?: string[]
  zmqSequence?: boolean
}

interface GenesisFetchContext {
  log: Logger
  signal: AbortSignal
  startupServer: StartupServer
}

export async function runNode(options: NodeOptions, signal: AbortSignal): Promise<void> {
  const directory = new DataDirectory(options.dataDir, 'node')
  // Validated first, because the wait for a genesis can be long.
  const listen = parseAddresses('listen', options.listen ?? [ANY_LOOPBACK_PORT])
  const tls = getTlsInit(options)
  // `createNode` reads the files again, and reports any warning.
  openTlsFiles({ tls, onWarning: () => {} }, listen)
  const announce = parseAddresses('announce', options.announce ?? []).map(String)
  const minFee = parseAmount(options.minFee, '--min-fee')
  const pinnedId = options.snapshot === undefined ? undefined : parseHex(options.snapshot, 'the snapshot id', 32)
  const bridge = createGossipBridge(options)
  const zmqInit = await getZmqInit(options)
  const rpc = await getRpcInit(options, directory)
  const { log, terminal } = await createLogger(options)
  const onError = (error: Error): void => log.error({ err: error }, 'internal error')
  const [onProposerError, onStoreError] = [createErrorLogger(log, 'warn'), createErrorLogger(log, 'error')]

  await directory.withLock(async commit => {
    using key = options.propose === true ? await requireAuthorityKey(directory) : undefined
    await using cleanup = new AsyncDisposableStack()
    let startupServer: StartupServer | undefined
    const genesis = await resolveGenesis(directory, options, async network => {
      await checkZmq(zmqInit)
      const peerId = peerIdFromPrivateKey(await loadIdentity(directory.identityFile)).toString()
      startupServer = await createStartupServer({ network, peerId, rpc, onError })
      cleanup.defer(startupServer.stop)
      void reloadTokenOnSighup(startupServer, options, log)
      return fetchGenesisFromPeers(network, directory, options, { log, signal, startupServer })
    })
    signal.throwIfAborted()
    const ledger = await openLedger({
      path: directory.chainDirectory,
      genesis,
      minFee,
      maxPoolBytes: options.maxPoolBytes,
      snapshotInterval: options.snapshotInterval,
      retainSnapshots: options.retainSnapshots,
      retainBlocks: options.retainBlocks,
      onSnapshot: createSnapshotLogger(log, 'snapshot taken'),
      onError: onStoreError,
      onEquivocation: createEquivocationLogger(log)
    })
    try {
      if (!existsSync(directory.genesisFile)) await writeGenesis(directory.genesisFile, genesis)
      const isPinReached = pinnedId !== undefined && (await hasReachedSnapshot(directory, ledger.chain, pinnedId))
      if (isPinReached) log.info({ id: toHex(pinnedId) }, 'the chain has already reached the pinned snapshot')
      const chainmeshNode = await createNode<{ gossipBridge?: GossipBridge }>({
        ...ledger,
        rpcMethods: { ...ledger.rpcMethods, ...createDirectoryMethod(options, directory) },
        snapshot: isPinReached ? undefined : pinnedId,
        privateKey: await loadIdentity(directory.identityFile),
        listen: listen.map(String),
        announce,
        tls,
        bootstrap: splitList(options.bootstrap),
        peersFile: directory.peersFile,
        onWarning: ({ message }) => log.warn(message),
        nodeManager: getPeerLists(options),
        ...(startupServer === undefined ? { rpc } : { startupServer }),
        zmq: zmqInit,
        services: {
          ...(key && { proposer: proposer({ ledger, key, onError: onProposerError }) }),
          ...(bridge && { gossipBridge: bridge })
        },
        onError
      })
      commit()
      logPeers(log, chainmeshNode.services.nodeManager)
      logState(log, chainmeshNode.services.nodeState)
      logChain(log, chainmeshNode)
      logSync(log, chainmeshNode.services.blockSync, terminal)
      const snapshotSync = chainmeshNode.services.snapshotSync!
      logSnapshotSync(log, snapshotSync, terminal)
      snapshotSync.on('restored', snapshot => void recordPinnedSnapshot(directory, snapshot).catch(onStoreError))
      if (options.retainBlocks !== undefined) {
        const message = 'pruning is on; blocks that are not final, or not below every kept snapshot, are kept too'
        log.info({ retainBlocks: options.retainBlocks }, message)
      }
      const { gossipBridge } = chainmeshNode.services
      if (gossipBridge !== undefined) logGossip(log, gossipBridge)
      const topics = gossipBridge && { txTopic: gossipBridge.topics.txs, blockTopic: gossipBridge.topics.blocks }
      if (chainmeshNode.zmq !== undefined) logZmq(log, chainmeshNode.zmq)
      const zmqDetails = chainmeshNode.zmq && { zmq: [...chainmeshNode.zmq.endpoints] }
      const urls = { rpc: chainmeshNode.rpcUrl, statusPage: `${chainmeshNode.rpcUrl}/` }
      if (startupServer === undefined) void reloadTokenOnSighup(chainmeshNode, options, log)
      const details = { network: toHex(ledger.chain.network), ...urls, ...zmqDetails, ...topics }
      await serveUntilShutdown(chainmeshNode, details, { options, log, signal })
    } finally {
      await ledger.close()
    }
  })
}

async function getZmqInit({ zmqPub: bind, zmqSequence: sequence }: NodeOptions): Promise<NodeInit['zmq']> {
  if (bind === undefined || bind.length === 0) {
    if (sequence === true)
      throw new ChainmeshError('BAD_OPTION', '--zmq-sequence needs --zmq-pub, which sets the endpoint')
    return undefined
  }
  // Called only to validate the endpoints: `createNode` creates its own publisher.
  const { zmqPublisher } = await import('@chainmesh/zmq')
  zmqPublisher({ bind })
  return { bind, sequence }
}

/** Binds and releases the ZMQ ports, to detect a start-up error early. */
async function checkZmq(zmq: NodeInit['zmq']): Promise<void> {
  if (zmq === undefined) return
  const { zmqPublisher } = await import('@chainmesh/zmq')
  const publisher = zmqPublisher(zmq)()
  await publisher.start()
  await publisher.stop()
}

/** Returns the genesis in `directory`, which must match `options`. If there is none, returns the one in `options`. */
async function resolveGenesis(
  directory: DataDirectory,
  options: NodeOptions,
  fetchFromPeers: (network: Uint8Array) => Promise<Genesis>
): Promise<Genesis> {
  const genesisFromFlag = options.genesis === undefined ? undefined : await readGenesis(options.genesis)
  const network =
    options.network === undefined
      ? genesisFromFlag && genesisHash(genesisFromFlag)
      : parseHex(options.network, 'the network hash', 32)
  // The two flags conflict, but either value may also come from an environment variable or the config file.
  if (genesisFromFlag !== undefined && !equalBytes(network!, genesisHash(genesisFromFlag))) {
    throw new ChainmeshError(
      'BAD_OPTION',
      `${options.genesis} is the genesis of the network ${toHex(genesisHash(genesisFromFlag))}, not of ${toHex(network!)}`
    )
  }
  const localGenesis = await findLocalGenesis(directory, network)
  if (localGenesis !== undefined) return localGenesis
  if (genesisFromFlag !== undefined) return genesisFromFlag
  if (network === undefined && options.snapshot !== undefined)
    throw new ChainmeshError(
      'NO_GENESIS',
      `--snapshot needs --network or --genesis, as ${directory.path} contains no genesis`
    )
  if (network === undefined) {
    throw new ChainmeshError(
      'NO_GENESIS',
      `${directory.path} contains no genesis: create a network with chainmesh init, or join one with --genesis or --network`
    )
  }
  if (!options.bootstrap?.length && !options.trustedPeer?.length) {
    throw new ChainmeshError('NO_GENESIS', '--network needs --bootstrap, to find a peer that has the genesis')
  }
  return fetchFromPeers(network)
}

async function fetchGenesisFromPeers(
  network: Uint8Array,
  directory: DataDirectory,
  options: NodeOptions,
  { log, signal, startupServer }: GenesisFetchContext
): Promise<Genesis> {
  const block = await fetchGenesis({
    network,
    hashOf: genesisHash,
    privateKey: await loadIdentity(directory.identityFile),
    bootstrap: splitList(options.bootstrap) ?? [],
    // Keeps the bans and the addresses that the operator adds during the wait.
    peersFile: directory.peersFile,
    onWarning: ({ message }) => log.warn(message),
    nodeManager: getPeerLists(options),
    startupServer,
    signal,
    onStart: nodeManager => {
      const fields = { state: 'starting', network: toHex(network), statusPage: `${startupServer.rpcUrl}/` }
      log.info(fields, 'waiting for a peer that has the genesis')
      logConnectionFailures(log, nodeManager)
    }
  })
  return decodeGenesis(block)
}
