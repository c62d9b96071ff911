// Search runs in a web worker, and browsers refuse to start one from a folder. There, a hidden frame stands in for it.
// Zensical fetches a script of this name from the network unless mkdocs.yml lists one.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(address) {
      this.frame = Object.assign(document.createElement("iframe"), {hidden: true})
      document.body.append(this.frame)
      const scope = this.frame.contentWindow, script = scope.document.createElement("script")
      scope.postMessage = data => this.onmessage?.({data})
      this.loaded = new Promise(resolve => { script.onload = () => resolve(scope) })
      script.src = new URL(address, location.href)
      scope.document.head.append(script)
    }

    postMessage(data) {
      this.loaded.then(scope => scope.dispatchEvent(new MessageEvent("message", {data: structuredClone(data)})))
    }

    terminate() {
      this.frame.remove()
    }
  }
}
