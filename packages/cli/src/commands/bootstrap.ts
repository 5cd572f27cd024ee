import { createBootstrapNode, loadIdentity } from '@chainmesh/node'
import { DataDirectory } from '../data-directory.js'
import { BOOTSTRAP_LISTEN } from '../defaults.js'
import { createErrorLogger, createLogger, logPeers } from '../log.js'
import { getPeerLists } from '../peer-lists.js'
import { getRpcInit, reloadTokenOnSighup } from '../rpc-server-options.js'
import { getTlsInit, serveUntilShutdown } from '../serve.js'
import type { ServerOptions } from '../serve.js'

export async function runBootstrap(options: ServerOptions, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted()
  const directory = new DataDirectory(options.dataDir, 'bootstrap')
  const rpc = options.rpcPort === undefined ? undefined : await getRpcInit(options, directory)
  const { log } = await createLogger(options)
  await directory.withLock(async commit => {
    const bootstrapNode = await createBootstrapNode({
      listen: options.listen ?? [BOOTSTRAP_LISTEN],
      announce: options.announce,
      tls: getTlsInit(options),
      peersFile: directory.peersFile,
      onWarning: ({ message }) => log.warn(message),
      onError: createErrorLogger(log, 'error'),
      rpc,
      nodeManager: getPeerLists(options),
      privateKey: await loadIdentity(directory.identityFile)
    })
    commit()
    bootstrapNode.services.nodeManager.on('saveFailed', error => log.error({ err: error }, 'cannot save the peers'))
    logPeers(log, bootstrapNode.services.nodeManager)
    if (rpc === undefined && options.rpcHost.trim() !== '127.0.0.1')
      log.warn('rpc-host is ignored: a bootstrap node has an HTTP server only with --rpc-port')
    void reloadTokenOnSighup(bootstrapNode, options, log)
    await serveUntilShutdown(bootstrapNode, rpc === undefined ? {} : { rpc: bootstrapNode.rpcUrl }, {
      options,
      log,
      signal
    })
  })
}
