import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { temporaryFolder } from '@chainmesh/testkit/cluster'
import { MAIN_ACCOUNT } from '../defaults.js'
import { DevnetCluster } from '../devnet/cluster.js'
import { openOutputDirectory } from '../devnet/output-directory.js'
import { printHint, formatCount, printResult, quoteShellArgument } from '../output.js'
import { PASSPHRASE_VARIABLE } from '../passphrase.js'
import { waitForAbort } from '../shutdown.js'
import type { ScenarioResult } from '../devnet/scenario.js'
import type { OutputOptions } from '../output.js'

export interface DevnetOptions extends OutputOptions {
  nodes: number
  txs: number
  dir?: string
  snapshot?: boolean
  keep?: boolean
}

export async function runDevnet(options: DevnetOptions, shutdown: AbortSignal): Promise<void> {
  const rootDirectory = await (options.dir === undefined
    ? temporaryFolder('chainmesh-devnet')
    : openOutputDirectory(options.dir))
  const cluster = new DevnetCluster(rootDirectory)
  try {
    const result = await runUntilConverged(cluster, options, shutdown)
    printReport(result, options)
    if (options.keep !== true) return
    printUsageInstructions(result)
    await waitForShutdown(cluster, shutdown)
  } finally {
    await cluster.stop()
    await rootDirectory.release()
  }
}

async function runUntilConverged(
  cluster: DevnetCluster,
  options: DevnetOptions,
  shutdown: AbortSignal
): Promise<ScenarioResult> {
  const signal = AbortSignal.any([shutdown, cluster.exitSignal])
  try {
    // A dynamic import, so that the module loads while the bootstrap node starts.
    const { runScenario } = await import('../devnet/scenario.js')
    return await runScenario(cluster, options, signal)
  } catch (error) {
    const failure = shutdown.aborted
      ? new ChainmeshError('INTERRUPTED', 'the devnet was interrupted')
      : await cluster.findRootCause(error)
    if (options.json === true) printResult(options, { converged: false, txs: options.txs, error: failure.message }, [])
    throw failure
  }
}

function printReport(
  { bootstrap, nodes, snapshot, transfersMs, lateJoinMs }: ScenarioResult,
  options: DevnetOptions
): void {
  const { txs } = options
  const { height, head, stateHash } = nodes[0]!
  const formatSeconds = (durationMs: number): string => `${(durationMs / 1000).toFixed(1)} s`
  if (options.json !== true) printHint('')
  printResult(options, { converged: true, txs, bootstrap, nodes, snapshot }, [
    [
      'converged',
      `${formatCount(nodes.length, 'node')} agree at height ${height}, after ${formatSeconds(performance.now())} in all`
    ],
    ['transfers', `${txs.toLocaleString('en-US')} signed, relayed and confirmed in ${formatSeconds(transfersMs)}`],
    [
      'late joiner',
      `started, fetched the genesis${snapshot ? ' and a snapshot,' : ''} and caught up in ${formatSeconds(lateJoinMs)}`
    ],
    ...(snapshot ? [['snapshot', `${snapshot.id}; the late joiner has no block below height ${snapshot.lowest}`]] : []),
    ['head', head],
    ['state hash', stateHash]
  ])
}

function printUsageInstructions({ bootstrap, nodes, passphrase }: ScenarioResult): void {
  const { rpc, dataDir } = nodes[0]!
  printHint(
    '',
    'The devnet stays up until you press Ctrl-C.',
    `  bootstrap  ${bootstrap}`,
    ...nodes.map((node, index) => `  ${`node ${index + 1}`.padEnd(9)}  ${node.rpc}  ${node.zmq}  pid ${node.pid}`),
    '',
    `In another terminal, spend from its funded account "${MAIN_ACCOUNT}":`,
    `  export CHAINMESH_RPC=${rpc} CHAINMESH_DATA_DIR=${quoteShellArgument(dataDir)} ${PASSPHRASE_VARIABLE}=${passphrase}`,
    '  npx chainmesh account new alice',
    '  npx chainmesh send alice 25 --wait',
    '  npx chainmesh account balance alice',
    '  npx chainmesh watch'
  )
}

/** After convergence the user may kill nodes on purpose, so only the exit of every process is a failure. */
async function waitForShutdown(cluster: DevnetCluster, shutdown: AbortSignal): Promise<void> {
  const allProcessesExited = Promise.all(
    cluster.processes.map(async ({ ended }) => {
      const { message } = await ended
      if (!shutdown.aborted) printHint(message)
    })
  )
  await Promise.race([waitForAbort(shutdown), allProcessesExited])
  if (!shutdown.aborted) throw new ChainmeshError('PROCESS_ENDED', 'all devnet processes have exited')
}
