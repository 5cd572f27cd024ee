/** For `node --import`. On every thread, logs each real public-key recovery to the file in `RECOVERY_LOG`. */
import { appendFileSync } from 'node:fs'
import { registerHooks } from 'node:module'
import { threadId } from 'node:worker_threads'

globalThis.logRecovery = messageHash => {
  appendFileSync(process.env.RECOVERY_LOG, `${messageHash.toHex()} ${threadId}\n`)
  return messageHash
}

registerHooks({
  load(url, context, loadNext) {
    const module = loadNext(url, context)
    if (!url.includes('/@ethereumjs/')) return module
    const source = String(module.source).replace(
      '.recoverPublicKey(msgHash)',
      '.recoverPublicKey(logRecovery(msgHash))'
    )
    return { ...module, source }
  }
})
