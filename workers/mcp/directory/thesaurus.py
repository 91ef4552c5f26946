"""Words that mean much the same in a request for a tool. Model-written, from general usage.

Chinese is here because many MCP servers describe their tools in it. Its words are two characters
long, as the ranker reads that script in pairs.
"""

_GROUPS = """
get fetch retrieve obtain 获取
read open load view 读取 打开 查看
search find query lookup locate discover 搜索 查询 查找 检索
create make generate produce build 创建 生成 新建
add insert append attach 添加 插入
delete remove erase drop forget clear 删除 清除
update edit modify change alter replace 更新 修改 编辑
list show display enumerate 列表 列出 显示
write save store persist remember 写入 保存 存储
run execute launch start invoke 运行 执行 启动
stop cancel kill terminate close 停止 取消 关闭
send post publish submit 发送 发布 提交
convert transform export 转换 导出
translate translation 翻译
download 下载
upload 上传
move rename 移动
copy duplicate clone 复制
check verify validate inspect 检查 验证
compare difference diff 比较 对比
calculate compute 计算
analyze analysis statistics 分析 统计
summarize summary overview 总结 摘要
recommend suggest recommendation 推荐 建议
extract parse scrape crawl 提取 解析 抓取
navigate browse visit go 浏览 访问
click press tap 点击
allow permit authorize permission 允许 权限
folder directory dir 目录
file document doc 文件 文档
image picture photo 图片 图像 照片
screenshot capture 截图
video movie film 视频 电影
audio sound voice speech 音频 语音
music song 音乐 歌曲
web website webpage site url browser 网页 网站 链接
paper article publication literature 论文 文章 文献
book 图书 书籍
news headline 新闻 资讯 头条
trending popular hot ranking 热门 热搜 热点 热榜 排行 榜单 趋势
latest recent newest current today 最新 当前 今日 实时
chart graph plot diagram visualize 图表
slide presentation ppt pptx powerpoint 演示
spreadsheet excel xlsx sheet workbook table 表格
docx word
database sql db
repository repo 仓库
code source programming 代码 编程
package library dependency 依赖
issue ticket bug 问题
error failure exception 错误
status state 状态
setting configuration config option 设置 配置
detail metadata info 详情 详细
history past previous 历史
multiple several batch bulk 批量 多个
tree nested recursive hierarchy
relation relationship connection 关系
user account profile 用户 账号
message chat 消息 聊天
email mail inbox 邮件
comment review 评论 评测
calendar schedule event meeting 日历 日程 会议
task todo 任务
note memo memory 笔记 记忆
time date clock 时间 日期
weather forecast temperature 天气
location place address map 地点 位置 地址 地图
coordinate latitude longitude geocode 坐标 经纬
route direction 路线 导航
travel trip 旅行 旅游
train railway 火车 列车
flight airline 航班 机票
hotel accommodation lodging 酒店
city 城市
food dish recipe meal cook 菜谱 菜品 食谱 美食
shop shopping buy purchase commerce 购物 购买 消费
product goods 产品 商品
price quote cost 价格 行情
discount deal cheap coupon 优惠
stock ticker equity 股票
finance financial economic business 金融 财经 商业
currency forex 汇率 货币
crypto cryptocurrency bitcoin 加密
game gaming 游戏
character role 角色
guide tutorial manual 攻略 教程 指南
technology tech 科技 技术
sport 体育
health medical 健康 医疗
social community 社交 社区
"""
GROUPS = [line.split() for line in _GROUPS.strip().splitlines()]
